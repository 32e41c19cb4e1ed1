"""Serve the API and the web app's files. It is a server of its own, which no proxy URL leads to."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from ...experiments.models import ResultModel
from ...policies.catalog import Catalog
from ...policies.config.schema import Config
from ...proxy.server import listening_errors
from ...recordings.calls import Usage
from ...recordings.errors import BadRequest, ElsewiseError, UsageError
from ...recordings.http.bodies import parse_json
from ...recordings.http.urls import origin_url
from ...recordings.store.store import Store
from ..views.inputs import reading_ahead
from . import openapi
from .access import Tokens
from .jobs import BackgroundJob, Jobs
from .routes import ROUTES, Pending, Route, RouteContext
from .worlds import Worlds

HEARTBEAT_SECONDS = 5
# Requests that wait for a large world each hold a thread, and a few of them would fill asyncio's own pool.
_MOST_AT_ONCE = 64
_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def _plain(value: Any) -> Any:
    return value.as_json() if isinstance(value, ResultModel) else None


def _json(value: Any) -> bytes:
    """Write JSON that a browser can parse, although recorded data may hold NaN, or numbers that orjson cannot write."""
    try:
        return orjson.dumps(value, default=_plain)
    except orjson.JSONEncodeError:
        return json.dumps(json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None)).encode()


def _reply(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=_json(value), status=status, content_type="application/json")


def _status_of(error: ElsewiseError) -> int:
    if isinstance(error, BadRequest):
        return error.status
    return 400 if isinstance(error, UsageError) else 409


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        status = error.status
        message = error.reason
        headers = {key: error.headers[key] for key in ["Allow"] if key in error.headers}
    except ElsewiseError as error:
        status = _status_of(error)
        message = str(error)
        headers = {"www-authenticate": "Bearer"} if status == 401 else {}
    response = _reply({"error": {"message": message}}, status)
    response.headers.update(headers)
    return response


async def _given(route: Route, request: web.Request) -> Any:
    try:
        fields = parse_json(await request.read()).value if route.method == "POST" else dict(request.query)
    except (ValueError, web.RequestPayloadError) as error:
        raise BadRequest(f"body: It is not JSON ({error}).") from None
    if not isinstance(fields, dict):
        raise BadRequest("body: It must be a JSON object.")
    try:
        return route.takes.model_validate(fields | dict(request.match_info))
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()
        )
        raise BadRequest("; ".join(problems)) from None


async def _follow(request: web.Request, job: BackgroundJob) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    sent = None
    last = 0.0
    while sent is None or sent["state"] == "running":
        if (view := job.view()) != sent:
            sent = view
            last = time.monotonic()
            await response.write(b"event: %b\ndata: %b\n\n" % (view["state"].encode(), _json(view)))
        elif time.monotonic() - last > HEARTBEAT_SECONDS:
            last = time.monotonic()
            await response.write(b": heartbeat\n\n")
        await asyncio.sleep(0.05)
    return response


class Api:
    """The web application: it checks tokens, calls the routes and serves the static files."""

    def __init__(self, config: Config, token: str, environ: Mapping[str, str]) -> None:
        self._config = config
        self._tokens = Tokens(token, config, environ)
        self._worlds = Worlds(Catalog(config))
        self.threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self.jobs = Jobs()

    def application(self) -> web.Application:
        async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
            response.headers.update(_HEADERS)

        app = web.Application(middlewares=[_errors, self._authenticate], client_max_size=2**20)
        app.on_response_prepare.append(add_headers)
        for route in ROUTES:
            app.router.add_route(route.method, route.path.replace("{name}", "{name:[^/]+}"), partial(self._call, route))
        app.router.add_get("/api/openapi.json", self._document)
        app.router.add_get("/openapi.json", self._document)
        for path in (each for each in _STATIC.rglob("*") if each.suffix in _TYPES):
            name = path.relative_to(_STATIC).as_posix()
            app.router.add_get("/" if name == "index.html" else f"/static/{name}", partial(self._file, path))
        return app

    @web.middleware
    async def _authenticate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Require a token for everything but the app's own files, which hold no data."""
        if request.path != "/" and not request.path.startswith("/static/"):
            self._tokens.rights_of(request.headers.get("authorization", ""))
        return await handler(request)

    async def _file(self, path: Path, _: web.Request) -> web.Response:
        return web.Response(body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8")

    async def _document(self, _: web.Request) -> web.Response:
        return _reply(openapi.document())

    async def _call(self, route: Route, request: web.Request) -> web.StreamResponse:
        rights = self._tokens.rights_of(request.headers.get("authorization", ""))
        if route.right not in rights.actions:
            raise BadRequest(f"This token lacks the right to {route.right}.", 403)
        given = await _given(route, request)

        def call() -> Any:
            with Store(self._config.store) as store:
                context = RouteContext(self._config, store, rights, self.jobs, self._tokens.for_agents, self._worlds)
                return route.handle(context, given)

        answer = await asyncio.get_running_loop().run_in_executor(self.threads, call)
        if not isinstance(answer, Pending):
            return _reply(answer)
        if answer.how == "at once":
            return _reply(answer.job.view(), 202)
        if answer.how == "as events":
            return await _follow(request, answer.job)
        while answer.job.state == "running":
            await asyncio.sleep(0.05)
        if answer.job.error:
            raise answer.job.error
        return _reply(answer.job.result)


@asynccontextmanager
async def serving_ui(
    config: Config, host: str, port: int, token: str, environ: Mapping[str, str]
) -> AsyncIterator[str]:
    api = Api(config, token, environ)
    with Store(config.store):  # so that a store that cannot be used is found now
        pass
    config.price_list().of_usage("gpt-4o", Usage(1, 1), None, time.time())  # or the first page would load the prices
    runner = web.AppRunner(api.application(), access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    try:
        with listening_errors(host, port):
            await web.TCPSite(runner, host, port).start()
        with reading_ahead(config.store):
            yield origin_url("http", host, runner.addresses[0][1])
    finally:
        await runner.cleanup()
        api.threads.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(api.jobs.stop)
