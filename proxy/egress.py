"""The one place where an agent's traffic leaves. It needs a permit, follows no redirect and never retries."""

import asyncio
import re
import ssl
from contextlib import ExitStack
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import RawResponseMessage
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from ..policies.policy import Permit
from ..recordings.errors import UsageError, how_to_install
from ..recordings.http.compression import too_large
from ..recordings.http.messages import (
    SAFE_METHODS,
    Headers,
    Reply,
    end_to_end,
    header,
    wire_bytes,
    wire_headers,
    with_header,
)
from ..recordings.http.urls import is_loopback
from .exchange import Broken
from .protocol import LONGEST_HEADER

_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/\d+/([^/]+)/([^/]+)/aws4_request")
_REPLACED = ("authorization", "x-amz-date", "x-amz-security-token")


def check_signing_is_installed() -> None:
    if find_spec("botocore") is None:
        raise UsageError('sign = "aws" needs botocore. ' + how_to_install("aws"))


@cache
def _credentials() -> Any:
    from botocore.session import Session

    return Session().get_credentials()


def sign_for_aws(method: str, url: str, headers: Headers, body: bytes) -> Headers:
    """Return the headers with their AWS signature, if they have one, made anew for this URL and body.

    Raises LookupError if Elsewise's own environment has no AWS credentials.
    """
    from botocore.auth import S3SigV4Auth, SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError

    if not (scope := _SCOPE.match(header(headers, "authorization"))):
        return headers
    _, region, service = scope.groups()
    request = AWSRequest(method, url, {name: value for name, value in headers if name.lower() not in _REPLACED}, body)
    try:
        credentials = _credentials()
        signer = S3SigV4Auth if service == "s3" else SigV4Auth
        signer(credentials and credentials.get_frozen_credentials(), service, region).add_auth(request)
    except BotoCoreError as error:
        raise LookupError(f"the request cannot be signed for AWS ({error})") from error
    return list(request.headers.items())


_CONNECTING = aiohttp.ClientTimeout(sock_connect=15)
_READING: dict[str, Any] = {"read_until_eof": True, "max_line_size": LONGEST_HEADER, "max_field_size": LONGEST_HEADER}
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)


class NoReply(Exception):
    """The upstream gave no reply. `was_sent` says whether the request may have reached it."""

    def __init__(self, message: str, *, was_sent: bool) -> None:
        super().__init__(message)
        self.was_sent = was_sent


@lru_cache(maxsize=256)
def _company_proxy(scheme: str, host: str) -> str | None:
    """Return the proxy that the environment sets for a host, if any.

    aiohttp's trust_env is not used, since it would also add logins from .netrc.
    """
    return None if is_loopback(host) or proxy_bypass(host) else getproxies().get(scheme)


@lru_cache
def _trusting(ca_file: Path) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise NoReply(f"its ca_file {ca_file} cannot be used ({error})", was_sent=False) from error


class _Route:
    """How to reach one upstream: what aiohttp's connector needs, and the parts of a request that never change."""

    def __init__(self, address: str, ca_file: Path | None) -> None:
        url = URL(address)
        proxy = _company_proxy(url.scheme, url.host or "")
        self.connecting = aiohttp.ClientRequest(
            "GET",
            url,
            loop=asyncio.get_running_loop(),
            ssl=_trusting(ca_file) if ca_file else True,
            proxy=URL(proxy) if proxy else None,
        )
        self.origin = str(url.origin())
        self.path = url.raw_path.rstrip("/")
        self._prefix = self.origin if proxy and url.scheme == "http" else ""

    def head(self, method: str, target: str, headers: Headers, length: int) -> bytes:
        """Return a request's line and headers, with every byte as the agent sent it."""
        own = self.connecting.headers  # the connector adds the company proxy's login here
        framed = [("Host", own["host"]), *headers]
        if "proxy-authorization" in own:
            framed.append(("Proxy-Authorization", own["proxy-authorization"]))
        if length or method not in SAFE_METHODS:
            framed.append(("Content-Length", str(length)))
        lines = [f"{method} {self._prefix}{target} HTTP/1.1", *[f"{name}: {value}" for name, value in framed]]
        head = wire_bytes("\r\n".join(lines))
        if not head.count(b"\n") == head.count(b"\r") == len(framed) or lines[0].count(" ") != 2:
            raise NoReply("its address has a space, or it has a line break in a header", was_sent=False)
        return head + b"\r\n\r\n"


class LiveReply:
    """An upstream's reply, whose head has arrived and whose body is read in pieces, up to a limit."""

    def __init__(self, method: str, message: RawResponseMessage, content: aiohttp.StreamReader, limit: int) -> None:
        self._content = content
        self._limit = limit
        self._size = 0
        length = message.headers.get("content-length", "")
        self.has_length = bool(length)
        headers = end_to_end(wire_headers(message.raw_headers))
        if method == "HEAD":
            headers = with_header(headers, "content-length", length)
        elif message.compression:  # aiohttp decodes it
            headers = with_header(headers, "content-encoding", "")
        self.head = Reply(message.code, headers, [])

    async def read(self, patience: float | None = None) -> bytes | None:
        """Return the next bytes: empty at the end, or None if none came within `patience` seconds."""
        if self._content.at_eof() and not self._content.exception():
            return b""
        waiting = None if patience is None else asyncio.timeout(patience)
        try:
            if waiting:
                async with waiting:
                    data = await self._content.readany()
            else:
                data = await self._content.readany()
        except _FAILURES as error:
            if waiting and waiting.expired():
                return None
            # aiohttp raises at once, and has no public way to what arrived just before the break.
            if not (data := self._content._read_nowait(-1)):
                raise Broken(f"The upstream broke off its reply ({str(error) or 'timed out'}).") from error
        self._size += len(data)
        if self._size > self._limit:
            raise Broken(str(too_large(self._limit)))
        return data

    @property
    def is_over_limit(self) -> bool:
        return self._size > self._limit


class Egress:
    """Sends permitted requests to their upstreams.

    aiohttp pools the connections and parses the replies. Its ClientSession is not used: that resends some requests,
    writes all headers as UTF-8, and took a seventh of the time to record a call.
    """

    def __init__(self, body_limit: int) -> None:
        self._body_limit = body_limit
        # An idle connection is dropped before most servers would, since a write on a dead one cannot be retried.
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
        self._route = lru_cache(maxsize=256)(_Route)

    async def aclose(self) -> None:
        await self._connector.close()

    async def send(self, permit: Permit, cleanup: ExitStack) -> LiveReply:
        """Send a request once, and return its reply, which can be read until `cleanup` is unwound. Raises NoReply."""
        request, upstream = permit.request, permit.upstream
        route = self._route(upstream.url or "", upstream.ca_file)
        target = (route.path + request.target).partition("#")[0]
        target = target if target.startswith("/") else f"/{target}"
        headers = end_to_end(request.headers)
        body = request.body
        if request.compressed:
            headers = with_header(headers, "content-encoding", request.compressed[0])
            body = request.compressed[1]
        try:
            if upstream.sign:
                headers = await asyncio.to_thread(sign_for_aws, request.method, route.origin + target, headers, body)
            connection = await self._connector.connect(route.connecting, [], _CONNECTING)
        except LookupError as error:
            raise NoReply(str(error), was_sent=False) from error
        except _FAILURES as error:
            raise NoReply(f"it cannot be reached ({_reason(error)})", was_sent=False) from error
        handler, transport = connection.protocol, connection.transport
        is_answered = False
        # Half a request, or a reply that is still to come, would spoil the connection's next use.
        cleanup.callback(lambda: connection.release() if is_answered else connection.close())
        if handler is None or transport is None:
            raise NoReply("it closed the connection at once", was_sent=False)
        handler.set_response_params(skip_payload=request.method == "HEAD", read_timeout=upstream.timeout, **_READING)
        # From Python 3.12, asyncio's writelines never finishes when its last piece is empty, as a GET's body is.
        transport.write(route.head(request.method, target, headers, len(body)) + body)
        handler.start_timeout()
        message, content = await _final_reply(handler)
        is_answered = transport.is_closing() or not transport.get_write_buffer_size()
        return LiveReply(request.method, message, content, self._body_limit)


def _reason(error: Exception) -> str:
    has_message = isinstance(error, aiohttp.ClientResponseError | HttpProcessingError)
    return error.message if has_message else str(error) or "timed out"


async def _final_reply(handler: ResponseHandler) -> tuple[RawResponseMessage, aiohttp.StreamReader]:
    """Wait for a reply's head, and pass over any interim one such as 100 Continue."""
    try:
        while True:
            message, content = await handler.read()
            if message.code >= 200 or message.code == 101:
                return message, content
    except TimeoutError as error:
        raise NoReply("it did not answer within its `timeout`", was_sent=True) from error
    except (*_FAILURES, aiohttp.EofStream) as error:
        raise NoReply(f"the connection failed before a reply came ({_reason(error)})", was_sent=True) from error
