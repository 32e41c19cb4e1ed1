"""The base-URL door: turns an HTTP request into a call for the engine, and its answer back into HTTP."""

import hmac
import logging
import re
from dataclasses import replace
from functools import partial
from urllib.parse import quote, unquote, urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..policies.tables import check_url
from ..recordings.compression import decompress, too_large
from ..recordings.dialects import route_dialect
from ..recordings.errors import BadRequest, ElsewiseError
from ..recordings.messages import (
    EFFECT_HEADER,
    TOOLS,
    Chunk,
    Headers,
    Reply,
    Request,
    end_to_end,
    header,
    wire_headers,
    with_header,
)
from ..recordings.trees import as_dict, as_list, as_text
from .addresses import ProxyAddress
from .engine import Engine
from .exchange import Runner
from .handover import Handovers
from .mcp_door import McpDoor
from .protocol import (
    ORIGIN_HEADER,
    RESULTS_ROUTE,
    RUNS_HEADER,
    SESSION_ROUTE,
    STATUS_HEADER,
    TICKET_HEADER,
    USER_ROUTE,
    is_loopback,
)
from .refusals import FORBIDDEN, MISS, Refusal

log = logging.getLogger("elsewise")

TOKEN_PREFIX = "/_elsewise/t/"
_PRINTABLE = "".join(map(chr, range(0x21, 0x7F)))


def session_prefix(name: str) -> str:
    return "/s/" + quote(name, safe="@")


def _first_segment(path: str) -> tuple[str, str]:
    segment, slash, rest = path[1:].partition("/")
    return unquote(segment), slash + rest


def _checked_origin(origin: str) -> str:
    try:
        if urlsplit(check_url(origin)).path:
            raise ValueError("It cannot have a path.")
    except ValueError as error:
        raise BadRequest(f"{origin!r} is not a scheme and a host. {error}") from None
    return origin.lower()


class HttpClient:
    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self.runner: Runner | None = None
        self.response: web.StreamResponse | None = None
        self.address = ProxyAddress(f"http://{request.host}", f"http://{request.host}")

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        self.response = web.Response(status=status, headers=headers, body=body or None)

    async def begin(self, status: int, headers: Headers) -> None:
        self.response = web.StreamResponse(status=status, headers=headers)
        await self.response.prepare(self._request)

    async def send(self, data: bytes) -> None:
        assert self.response is not None
        await self.response.write(data)

    def cut(self) -> None:
        if self._request.transport:
            self._request.transport.close()


class HttpDoor:
    def __init__(self, engine: Engine, token: str | None) -> None:
        self._engine = engine
        self._token = token
        self._limit = engine.policy.catalog.config.max_body
        self._mcp, self._handovers = McpDoor(engine), Handovers()
        self.turned_away: list[str] = []
        """Why requests were refused before they became part of a session."""

    async def close(self) -> None:
        await self._mcp.close()
        await self._handovers.close()

    async def __call__(self, incoming: web.BaseRequest) -> web.StreamResponse:
        client = HttpClient(incoming)
        try:
            await self._handle(incoming, client)
        except Refusal as refusal:
            await self._turn_away(incoming, client, refusal)
        except BadRequest as error:
            await self._turn_away(incoming, client, Refusal(error.status, "elsewise_bad_request", str(error)))
        except ElsewiseError as error:
            status = MISS if self._engine.policy.replays else FORBIDDEN
            await self._turn_away(incoming, client, Refusal(status, "elsewise_no_session", str(error)))
        except ConnectionError:
            client.cut()
        return client.response if client.response is not None else web.Response()

    async def _turn_away(self, incoming: web.BaseRequest, client: HttpClient, refusal: Refusal) -> None:
        log.warning("%s", refusal)
        if refusal.code != "elsewise_foreign":
            self.turned_away.append(str(refusal))
        if client.response is not None and client.response.prepared:
            client.cut()
            return
        reply = refusal.reply(route_dialect(incoming.method, incoming.path))
        await client.reply(reply.status, [*reply.headers, ("x-elsewise-source", "rejected")], reply.body)

    async def _handle(self, incoming: web.BaseRequest, client: HttpClient) -> None:
        # Bytes outside ASCII are percent-encoded; all else stays exactly as it was sent.
        target = quote(incoming.raw_path, safe=_PRINTABLE, errors="surrogateescape")
        path, _, query = target.partition("?")
        token_prefix, path = self._admit(incoming, path)
        address = incoming.headers.get("x-elsewise-session")
        if origin := incoming.headers.get(ORIGIN_HEADER):
            client.address = replace(client.address, is_transparent=True)
            run = self._engine.runs.at(address and unquote(address))
            request = await self._read(incoming, *run.home_of(_checked_origin(origin), path), query)
            await self._mcp.handle(run, request, client)
            return
        if path.startswith("/s/"):
            address, path = _first_segment(path[2:])
        upstream, rest = _first_segment(path)
        prefix = token_prefix + ("" if address is None else session_prefix(address))
        client.address = replace(client.address, root=client.address.origin + prefix)
        request = await self._read(incoming, upstream, rest, query)
        if upstream == "_elsewise":
            await self._own_route(incoming, address, request, client)
        elif RUNS_HEADER in incoming.headers:
            await self._handovers.begin(partial(self._engine.handle, self._engine.runs.at(address), request), client)
        else:
            await self._mcp.handle(self._engine.runs.at(address), request, client)

    async def _own_route(
        self, incoming: web.BaseRequest, address: str | None, request: Request, client: HttpClient
    ) -> None:
        route = f"/_elsewise{request.path}"
        if route == "/_elsewise/health":
            client.response = web.json_response({"status": "ok", "mode": self._engine.policy.mode})
        elif route == SESSION_ROUTE:
            run = self._engine.runs.at(address)
            run.note_crossing(map(str, as_list(request.content.value)))
            client.response = web.json_response(
                {"seed": run.session.seed, "clock": run.session.clock or run.session.started}
            )
        elif route == USER_ROUTE:
            ask = self._engine.runs.at(address).intervention.next_user_turn
            said = as_text(as_dict(request.content.value).get("message"))
            message, source = await ask(said) if ask else (None, None)
            client.response = web.json_response({"message": message, "source": source})
        elif route == RESULTS_ROUTE and re.fullmatch(r"[2-5]\d\d", status := incoming.headers.get(STATUS_HEADER, "")):
            result = Reply(
                int(status), [("content-type", header(request.headers, "content-type"))], [Chunk(0, request.body)]
            )
            await self._handovers.finish(incoming.headers.get(TICKET_HEADER, ""), result, client)
        else:
            raise BadRequest(f"Elsewise has no route {route}.")

    def _admit(self, incoming: web.BaseRequest, path: str) -> tuple[str, str]:
        """Refuse what a web page or another machine could send. Splits off the token's part of the path."""
        headers, prefix = incoming.headers, ""
        if not path.startswith("/") or "websocket" in headers.get("upgrade", "").lower():
            raise BadRequest("This door takes plain HTTP at a base URL: no WebSocket. For HTTP_PROXY, pass --https.")
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        is_cross_site |= headers.get("origin", f"http://{incoming.host}") != f"http://{incoming.host}"
        if is_cross_site and ORIGIN_HEADER not in headers:  # no page can add that header across sites
            raise Refusal(FORBIDDEN, "elsewise_foreign", "A request from a web page of another site is refused.")
        if self._token is None:
            try:
                is_local = "@" not in incoming.host and is_loopback(urlsplit(f"//{incoming.host}").hostname or "")
            except ValueError:
                is_local = False
            if not is_local:
                message = "The Host header is not this machine's. Use 127.0.0.1 or localhost, or serve with --token."
                raise Refusal(FORBIDDEN, "elsewise_foreign", message)
            return prefix, path
        offered = headers.get("x-elsewise-token", "")
        if path.startswith(TOKEN_PREFIX):
            offered, rest = _first_segment(path[len(TOKEN_PREFIX) - 1 :])
            prefix, path = path.removesuffix(rest), rest
        if not hmac.compare_digest(offered.encode(errors="replace"), self._token.encode()):
            message = f"Send the token in the header x-elsewise-token, or as {TOKEN_PREFIX}TOKEN before the path."
            raise Refusal(401, "elsewise_foreign", message)
        return prefix, path

    async def _read(self, incoming: web.BaseRequest, upstream: str, path: str, query: str) -> Request:
        if (incoming.content_length or 0) > self._limit:
            raise too_large(self._limit)
        if incoming.headers.get("expect", "").lower() == "100-continue" and incoming.transport:
            incoming.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        received = bytearray()
        try:
            async for data in incoming.content.iter_any():
                received += data
                if len(received) > self._limit:
                    raise too_large(self._limit)
        except (HttpProcessingError, web.RequestPayloadError) as error:
            raise BadRequest("The request's body is not framed as its headers say.") from error
        headers, raw = end_to_end(wire_headers(incoming.raw_headers)), bytes(received)
        request = Request(upstream, incoming.method, path, query, headers, raw)
        if encoding := header(headers, "content-encoding"):
            body, unknown = decompress(raw, encoding, self._limit)
            headers = with_header(headers, "content-encoding", unknown)
            request = Request(upstream, incoming.method, path, query, headers, body, (encoding, raw))
        return self._by_name(request) if upstream == TOOLS else request

    @staticmethod
    def _by_name(request: Request) -> Request:
        content = request.content
        if request.method != "POST" or not request.tool_name or content.format not in ("json", "empty"):
            raise BadRequest("Call a tool by name with POST /tools/NAME and its arguments as a JSON object.")
        call = Request.by_name(request.tool_name, {} if content.value is None else content.value)
        return replace(call, headers=with_header(call.headers, EFFECT_HEADER, header(request.headers, EFFECT_HEADER)))
