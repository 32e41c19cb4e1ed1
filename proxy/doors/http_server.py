"""An HTTP/1.1 server on llhttp.

On aiohttp's low-level server, the same door has about two thirds of this replay rate: `benchmarks/peers.py servers`.
"""

import asyncio
import logging
import re
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from typing import Any

import httptools

from ...recordings.errors import BadRequest
from ...recordings.http.compression import too_large
from ...recordings.http.messages import Headers, wire_bytes

log = logging.getLogger("elsewise")
ONLY_PLAIN_HTTP = "This door takes plain HTTP at a base URL: no WebSocket. For HTTP_PROXY, pass --https."
_LONGEST_HEAD = 2**18
SILENCE_SECONDS = 120
"""How long a client may take over the next part of its request, or to read the next part of its reply."""
_IDLE_SECONDS = 3600
_MOST_PIPELINED = 8
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}
# Time is counted in beats of the loop, so that a busy moment here is not taken for a pause of the client's.
_BEAT_SECONDS = 0.05
_HALF_CLOSE_BEATS = 3
_REQUEST_LINE = re.compile(rb"([A-Z][A-Z_-]{0,31}) (/[^\x00-\x20\x7f]*)(?= HTTP/1\.[01]\r\n)")
_BREAKS = str.maketrans("", "", "\r\n\0")


@lru_cache(maxsize=1024)
def _status_and_headers(status: int, headers: tuple[tuple[str, str], ...], has_own_framing: bool) -> bytes:
    kept = [pair for pair in headers if not has_own_framing or pair[0].lower() != "content-length"]
    lines = "".join([f"{name}: {value}\r\n" for name, value in kept])
    if lines.count("\n") != len(kept) or lines.count("\r") != len(kept):
        lines = "".join(f"{name}: {value}".translate(_BREAKS) + "\r\n" for name, value in kept)
    return wire_bytes((_STATUS_LINES.get(status) or f"HTTP/1.1 {status} \r\n") + lines)


@dataclass(slots=True)
class Incoming:
    """A request as it was read from a connection, or the fault that kept it from being read."""

    method: str
    target: bytes
    headers: tuple[tuple[bytes, bytes], ...]
    body: bytes
    keeps_alive: bool = False
    is_old: bool = False
    """Its HTTP version is not 1.1, so its reply is never chunked and its connection is not kept."""
    fault: BadRequest | None = None


Handler = Callable[[Incoming, "Connection"], Awaitable[None]]


class Connection(asyncio.Protocol):
    """One client's connection, whose requests are answered one at a time.

    The answering is cancelled if the client leaves.
    """

    def __init__(self, server: "HttpServer") -> None:
        self._server = server
        self._parser = httptools.HttpRequestParser(self)
        self._queue: deque[Incoming] = deque()
        self._wake: asyncio.Future[None] | None = None
        self._writable: asyncio.Future[None] | None = None
        self._is_reading = self._is_broken = self._is_chunked = self.has_begun = False
        self.current: Incoming | None = None
        self.silent_ticks = self._head_size = 0
        self._heard_at = 0
        self._finished = 0
        self._is_half_closed = False
        self._unusual_line: tuple[bytes, ...] | None = None
        """The method and target of a request that the parser was given a stand-in for."""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        # Otherwise the last piece of a stream waits some 40 ms for the client to acknowledge the one before.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server.connections.add(self)
        self.task = asyncio.create_task(self._serve())
        self.task.add_done_callback(lambda _: self._server.connections.discard(self))

    def connection_lost(self, exc: Exception | None) -> None:
        self.task.cancel()

    def eof_received(self) -> bool:
        """Keep the connection for a client that stops sending right after its request. One that does later has left."""
        is_waiting = bool(self._queue) or (self.current is not None and not self.has_begun)
        self._is_half_closed = is_waiting and self._server.beats - self._heard_at <= _HALF_CLOSE_BEATS
        return self._is_half_closed

    def pause_writing(self) -> None:
        self._writable = asyncio.get_running_loop().create_future()
        self.silent_ticks = 0

    def resume_writing(self) -> None:
        if self._writable and not self._writable.done():
            self._writable.set_result(None)
        self._writable = None

    def data_received(self, data: bytes) -> None:
        self.silent_ticks = 0
        if self._is_broken:
            return
        self._heard_at = self._server.beats
        begins_request = not self._is_reading and self._unusual_line is None
        finished = self._finished
        try:
            self._parser.feed_data(data)
            if self._is_reading and self._body is None:
                self._head_size += len(data)
            if self._head_size > _LONGEST_HEAD:
                self._refuse(BadRequest(f"The request's headers are over {_LONGEST_HEAD // 1024} KiB.", 431))
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, BadRequest):
                self._refuse(error.__context__)
            elif begins_request and finished == self._finished and (line := _REQUEST_LINE.match(data)):
                self._reread(line)
            else:
                self._refuse(BadRequest(f"The request is not valid HTTP: {error}."))

    def on_message_begin(self) -> None:
        self._target = b""
        self._headers = []
        self._size = 0
        self._is_reading = True
        self._head_size = 0
        self._body: list[bytes] | None = None

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._body is not None:  # a trailer
            self._count(len(name) + len(value))
            return
        self._headers.append((name, value))
        length = len(name)
        if length == 14 and name.lower() == b"content-length" and int(value) > self._server.body_limit:
            raise too_large(self._server.body_limit)
        if length == 6 and (name.lower(), value.lower()) == (b"expect", b"100-continue") and not self.current:
            asyncio.get_running_loop().call_soon(self._invite_body)

    def on_headers_complete(self) -> None:
        self._body = []

    def on_body(self, part: bytes) -> None:
        self._count(len(part))
        assert self._body is not None
        self._body.append(part)

    def on_message_complete(self) -> None:
        if not (parser := self._parser).should_upgrade():
            method, target = self._unusual_line or (parser.get_method(), self._target)
            self._unusual_line = None
            self._finished += 1
            body = b"".join(self._body or ())
            is_old = parser.get_http_version() != "1.1"
            self._body = []
            self._is_reading = False
            keeps_alive = parser.should_keep_alive() and not is_old
            self._enqueue(Incoming(method.decode(), target, tuple(self._headers), body, keeps_alive, is_old))

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        if self._has_body(status):
            self._transport.write(self._head(status, headers, f"content-length: {len(body)}\r\n") + body)
        else:
            self._transport.write(self._head(status, headers, ""))

    async def begin(self, status: int, headers: Headers) -> None:
        self._status = status
        self._is_chunked = self._has_body(status) and not (self.current and self.current.is_old)
        framing = "transfer-encoding: chunked\r\n" if self._is_chunked else ""
        self._transport.write(self._head(status, headers, framing))

    async def send(self, data: bytes) -> None:
        if self._transport.is_closing():
            raise ConnectionResetError("The client has left.")
        if data and self._has_body(self._status):
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)
        if self._writable:
            await self._writable

    def cut(self) -> None:
        self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    @property
    def patience(self) -> float:
        """How many seconds the client may stay silent. There is no limit while it waits for its answer."""
        if self._writable or self._is_reading:
            return SILENCE_SECONDS
        return float("inf") if self.current else _IDLE_SECONDS

    def _has_body(self, status: int) -> bool:
        return status not in (204, 304) and not (self.current and self.current.method == "HEAD")

    def _head(self, status: int, headers: Headers, framing: str) -> bytes:
        if self._transport.is_closing():
            raise ConnectionResetError("The client has left.")
        self.has_begun = True
        stays_open = self.current and self.current.keeps_alive and not self._server.is_stopping
        ending = framing + ("\r\n" if stays_open else "connection: close\r\n\r\n")
        return _status_and_headers(status, tuple(headers), bool(framing)) + ending.encode()

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > self._server.body_limit:
            raise too_large(self._server.body_limit)

    def _invite_body(self) -> None:
        if self._is_reading and not self._is_broken and not self._transport.is_closing():
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _reread(self, line: re.Match[bytes]) -> None:
        """Read a request again with a plain first line. llhttp refuses methods such as LIST, and UTF-8 in a path."""
        self._unusual_line = line.groups()
        self._parser = httptools.HttpRequestParser(self)
        self.data_received(b"POST /" + line.string[line.end() :])

    def _decline_upgrade(self, rest: bytes) -> None:
        """Refuse a tunnel or a WebSocket, and ignore any other offer to upgrade, such as Java's of HTTP/2.

        The parser stops at the offer, so the request is read again without it.
        """
        method = self._parser.get_method()
        offers = (value.lower() for name, value in self._headers if name.lower() == b"upgrade")
        if method == b"CONNECT" or any(b"websocket" in offer for offer in offers):
            self._refuse(BadRequest(ONLY_PLAIN_HTTP))
            return
        lines = [b"%b: %b" % pair for pair in self._headers if pair[0].lower() not in (b"upgrade", b"http2-settings")]
        self._parser = httptools.HttpRequestParser(self)
        self.data_received(b"\r\n".join([b"%b %b HTTP/1.1" % (method, self._target), *lines, b"", rest]))

    def _refuse(self, fault: BadRequest) -> None:
        self._is_broken = True
        self._body = []
        self._enqueue(Incoming("POST", getattr(self, "_target", b""), (), b"", fault=fault))

    def _enqueue(self, incoming: Incoming) -> None:
        self._queue.append(incoming)
        if self._wake and not self._wake.done():
            self._wake.set_result(None)
        elif len(self._queue) > _MOST_PIPELINED:
            self._transport.pause_reading()

    async def _serve(self) -> None:
        try:
            while not self._server.is_stopping or self._queue or self._is_reading:
                if not self._queue:
                    self._transport.resume_reading()
                    self._wake = asyncio.get_running_loop().create_future()
                    await self._wake
                incoming = self.current = self._queue.popleft()
                self.has_begun = self._is_chunked = False
                await self._server.handler(incoming, self)
                if self._is_chunked and not self._transport.is_closing():
                    self._transport.write(b"0\r\n\r\n")
                if self._writable:
                    await self._writable
                self.current = None
                self.silent_ticks = 0
                if incoming.fault:  # closing with its upload unread would reset the connection, and lose the reply
                    self._transport.write_eof()
                    await asyncio.sleep(2)
                is_last = not incoming.keeps_alive or (self._is_half_closed and not self._queue)
                del incoming  # a cancelled task keeps its frame until a collection, and would keep the body with it
                if is_last or self._transport.is_closing():
                    break
        except ConnectionError:
            pass
        except Exception:
            log.exception("A request could not be handled.")
            if not self.has_begun:
                with suppress(ConnectionError):
                    await self.reply(500, [("x-should-retry", "false")], b"Elsewise failed.")
        finally:
            self._transport.close()

    @property
    def is_idle(self) -> bool:
        return not (self.current or self._queue or self._is_reading) or self._is_broken


class HttpServer:
    """Accepts connections, passes their requests to a handler, and drops the clients that stay silent."""

    def __init__(self, handler: Handler, body_limit: int) -> None:
        self.handler = handler
        self.body_limit = body_limit
        self.connections: set[Connection] = set()
        self.is_stopping = False
        self.beats = 0
        self._closers: list[Callable[[], object]] = []

    async def listen(self, host: str, port: int) -> int:
        """Start accepting connections, and return the port."""
        if host == "localhost":
            family = socket.AF_INET
        else:
            family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((host, port), family=family, backlog=4096)
        server = await asyncio.get_running_loop().create_server(lambda: Connection(self), sock=listener, backlog=4096)
        self._closers = [server.close]
        self._closers += [asyncio.create_task(work).cancel for work in (self._beat(), self._drop_the_silent())]
        return listener.getsockname()[1]

    async def stop(self, patience: float) -> None:
        """Take no new request, and give those under way `patience` seconds to finish."""
        self.is_stopping = True
        for close in self._closers:
            close()
        for connection in list(self.connections):
            if connection.is_idle:
                connection.cut()
        if self.connections:
            await asyncio.wait([connection.task for connection in self.connections], timeout=patience)
        for connection in (left := list(self.connections)):
            connection.abort()
        await asyncio.gather(*(connection.task for connection in left), return_exceptions=True)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            self.beats += 1

    async def _drop_the_silent(self) -> None:
        while True:
            await asyncio.sleep(tick := SILENCE_SECONDS / 4)
            for connection in list(self.connections):
                connection.silent_ticks += 1
                if (connection.silent_ticks - 1) * tick >= connection.patience:
                    connection.abort()
