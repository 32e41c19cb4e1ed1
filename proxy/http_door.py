"""The base-URL door: turns an HTTP request into a call for the engine, and its answer back into HTTP."""

import hmac
import logging
from dataclasses import replace
from urllib.parse import quote, unquote, urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..recordings.compression import decompress, too_large
from ..recordings.dialects import route_dialect
from ..recordings.errors import BadRequest, ElsewiseError
from ..recordings.messages import TOOLS, Headers, Request, end_to_end, header, wire_headers, with_header
from .addresses import ProxyAddress
from .egress import is_loopback
from .engine import Engine
from .refusals import FORBIDDEN, MISS, Refusal

log = logging.getLogger("elsewise")

TOKEN_PREFIX = "/_elsewise/t/"
_PRINTABLE = "".join(map(chr, range(0x21, 0x7F)))


def session_prefix(name: str) -> str:
    return "/s/" + quote(name, safe="@")


def _first_segment(path: str) -> tuple[str, str]:
    segment, slash, rest = path[1:].partition("/")
    return unquote(segment), slash + rest


class HttpClient:
    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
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
        self.turned_away = 0
        """Requests that were refused before they became part of a session."""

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
        self.turned_away += refusal.code != "elsewise_foreign"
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
        if path.startswith("/s/"):
            address, path = _first_segment(path[2:])
        if path == "/_elsewise/health":
            client.response = web.json_response({"status": "ok", "mode": self._engine.policy.mode})
            return
        upstream, rest = _first_segment(path)
        prefix = token_prefix + ("" if address is None else session_prefix(address))
        client.address = replace(client.address, root=client.address.origin + prefix)
        request = await self._read(incoming, upstream, rest, query)
        await self._engine.handle(self._engine.runs.at(address), request, client)

    def _admit(self, incoming: web.BaseRequest, path: str) -> tuple[str, str]:
        """Refuse what a web page or another machine could send. Splits off the token's part of the path."""
        headers, prefix = incoming.headers, ""
        if not path.startswith("/") or "websocket" in headers.get("upgrade", "").lower():
            raise BadRequest("This door takes plain HTTP at a base URL: no WebSocket, and no use as HTTP_PROXY.")
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_cross_site or headers.get("origin", f"http://{incoming.host}") != f"http://{incoming.host}":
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
        return Request.by_name(request.tool_name, {} if content.value is None else content.value)
