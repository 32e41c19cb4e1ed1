"""Keep an agent's follow-up requests on the proxy, and keep the proxy's own address out of the store."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import product
from operator import itemgetter
from urllib.parse import quote, urljoin, urlsplit

from ..recordings.http.messages import PROXY_MARK, Headers, MessageCache, Reply, Request, wire_bytes
from ..recordings.http.urls import nearest_base
from ..recordings.searchers import searcher_for

_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda url: quote(url, safe=""),
    lambda url: url.replace("/", "\\/"),
)
_ADDRESS_HEADERS = ("location", "content-location", "operation-location", "set-cookie", "link")
_LINK_TARGET = re.compile(r"(?<=<)[^<>]*(?=>)")
_COOKIE_SCOPE = re.compile(r";\s*(?:domain=[^;]*|secure\s*(?=;|$))", re.IGNORECASE)
_COOKIE_PATH = re.compile(r"(;\s*path=)(/[^;\s]+)", re.IGNORECASE)
_PAGE_LINK = re.compile(
    rb'("(?:[\w@.-]{0,40}?(?:next|prev(?!iew)|delta)[\w.-]{0,40}|(?:first|last)(?:_?page)?(?:_?url|_?link)?)"'
    rb'\s*:\s*(?:\{[^{}]{0,200}?"(?:href|url|uri|link)"\s*:\s*)?"'
    rb'|"rel"\s*:\s*"next"\s*,\s*"(?:href|url)"\s*:\s*")'
    rb'(?P<link>(?:https?:|\\?/)(?:[^"\\]|\\.)*+)',
    re.IGNORECASE,
)
# A whole value of JSON or XML, or a line of its own. An address within a sentence is meant for a reader.
_WHOLE_ADDRESS = re.compile(
    rb"""("(?P<field>[\w$@-]{1,40})"\s*:\s*"|(?P<namespace>xmlns[\w:.-]{0,40}=["'])|(?<!\\)["'>]|^)"""
    rb"""(?P<link>https?:\\?/\\?/(?:[^\s"'<>\\]|\\/|\\u00[0-9a-fA-F]{2})++)(?=["'<]|\r?$)""",
    re.MULTILINE,
)
# A web page's address is meant for a reader too: the agent may put it in an answer or an email.
_WEB_PAGE_FIELD = re.compile(rb"homepage|permalink|(html|web|documentation)_?(url|link)", re.IGNORECASE)
# These only name something, and a client compares them with the real text.
_IDENTIFIER_FIELD = re.compile(rb"@?type|iss|issuer|aud|audience|namespace|\$schema|\$id|@context")
_JSON_SCALAR = re.compile(rb'"\s*:\s*"?([\w.@-]{1,100})"?\s*[,}]')
_IN_HEADER = re.compile(r"""https?://[^\s"'<>,;]+""")
_DATA_TYPES = ("json", "xml", "event-stream", "text/plain")
_MARK_HOST = PROXY_MARK.removeprefix("http://").encode()
_LACKED_PORT = MessageCache[bytes]("lacked port")
_HAS_ADDRESSES = MessageCache[bool]("has addresses")


@lru_cache(maxsize=256)
def _own_address(origin: str, root: str) -> list[tuple[re.Pattern[bytes], bytes]]:
    """Return a pattern for each spelling of the proxy's address, with the mark that replaces it."""
    replacements = []
    for spell in _SPELLINGS:
        pattern = f"(?:{re.escape(spell(root))}|{re.escape(spell(origin))})(?![0-9])"
        replacements.append((re.compile(pattern.encode()), spell(PROXY_MARK).encode()))
    return replacements


@lru_cache(maxsize=8)
def _finder(text: bytes) -> Callable[[bytes], object]:
    """Return a search for one text. On a large body it is ten times as quick as `in`."""
    return searcher_for([text]).find_matches_as_indexes


@dataclass(frozen=True)
class ProxyAddress:
    """The proxy's address as one client sees it. In the store, a fixed mark stands in its place."""

    origin: str
    """The proxy's scheme, host and port, as this client reaches it."""
    root: str
    """The origin and the session's prefix."""
    is_transparent: bool = False
    """The client uses real addresses, and all of them lead here, so none needs rewriting."""

    @cached_property
    def _port(self) -> bytes:
        return self.origin.rpartition(":")[2].lstrip("/").encode()

    def shows_in(self, message: Request | Reply, *more: str) -> bool:
        """Whether the address may occur in the message or in `more`. If not, there is nothing to mark."""
        if _LACKED_PORT.get(message) == self._port:
            return False
        texts = "".join([*more, *map(itemgetter(1), message.headers)]).encode(errors="replace")
        if self._port in texts or _finder(self._port)(message.body):
            return True
        _LACKED_PORT.put(message, self._port)
        return False

    def mark(self, data: bytes) -> bytes:
        """Replace the proxy's address with the mark."""
        if self._port in data:
            for pattern, mark in _own_address(self.origin, self.root):
                data = pattern.sub(lambda _, mark=mark: mark, data)
        return data

    def mark_headers(self, headers: Headers) -> Headers:
        return [(name, self.mark(wire_bytes(value)).decode(errors="surrogateescape")) for name, value in headers]

    def mark_request(self, request: Request) -> Request:
        if not self.shows_in(request, request.query):
            return request
        query = self.mark(request.query.encode()).decode()
        body = self.mark(request.body)
        headers = self.mark_headers(request.headers)
        if (query, body, headers) == (request.query, request.body, request.headers):
            return request
        return replace(request, query=query, body=body, headers=headers)

    def with_real_addresses(self, request: Request, bases: Mapping[str, str]) -> Request:
        """Return the request with each upstream's real address in place of its address on the proxy.

        A live system must be sent its own addresses, and not those that the agent was given.
        """
        query = request.query.encode()
        body = request.body
        for (name, base), spell in product(bases.items(), _SPELLINGS):
            on_proxy = re.compile(re.escape(spell(f"{self.root}/{name}").encode()) + rb"(?![\w.-])")
            real = spell(base).encode()
            query = real.join(on_proxy.split(query))
            body = real.join(on_proxy.split(body))
        if (query.decode(), body) == (request.query, request.body):
            return request
        return replace(request, query=query.decode(), body=body, compressed=None)

    def unmark(self, data: bytes) -> bytes:
        """Replace the mark with the session's root."""
        if PROXY_MARK.removeprefix("http://").encode() in data:
            for spell in _SPELLINGS:
                data = data.replace(spell(PROXY_MARK).encode(), spell(self.root).encode())
        return data


def has_addresses(reply: Reply) -> bool:
    """Whether any of its headers, or the proxy's mark in its body, must be rewritten for a client."""
    if (found := _HAS_ADDRESSES.get(reply)) is None:
        in_headers = any(name.lower() in _ADDRESS_HEADERS or "://" in value for name, value in reply.headers)
        found = _HAS_ADDRESSES.put(reply, in_headers or bool(_finder(_MARK_HOST)(reply.body)))
    return found


class Links:
    """Rewrites the upstream addresses in one reply."""

    def __init__(self, proxy: ProxyAddress, bases: Iterable[tuple[str, str]], request: Request) -> None:
        """Prepare for one request's reply. `bases` are upstreams' names and addresses, recorded and then configured."""
        self._proxy = proxy
        self._bases = list(bases)
        self._upstream = request.upstream
        self._prefix = f"{proxy.root.removeprefix(proxy.origin)}/{request.upstream}"
        self._here = next((base + request.target for name, base in self._bases if name == request.upstream), "")

    def on_proxy(self, link: str) -> str | None:
        """Return where the link leads on the proxy, or None if no upstream covers it."""
        if self._proxy.is_transparent:
            return link
        if link.startswith(PROXY_MARK):
            return self._proxy.root + link.removeprefix(PROXY_MARK)
        try:
            url = urljoin(self._here, link)
            parts = urlsplit(url)
        except ValueError:
            return None
        own_first = sorted(self._bases, key=lambda base: base[0] != self._upstream)  # so that its own wins a tie
        if (home := nearest_base(own_first, url)) is None:
            return None
        name, path = home
        tail = (f"?{parts.query}" if parts.query else "") + (f"#{parts.fragment}" if parts.fragment else "")
        return f"{self._proxy.root}/{name}{path}{tail}"

    def headers(self, headers: Headers) -> Headers:
        rewritten = []
        for name, value in headers:
            if self._proxy.is_transparent:
                pass
            elif name.lower() in _ADDRESS_HEADERS[:3]:
                value = self._header_link(value)
            elif name.lower() == "set-cookie":
                value = self._cookie(value)
            elif name.lower() == "link":
                value = _LINK_TARGET.sub(lambda found: self._header_link(found[0]), value)
            elif "://" in value:
                value = _IN_HEADER.sub(lambda found: self._header_link(found[0]), value)
            rewritten.append((name, self._proxy.unmark(wire_bytes(value)).decode(errors="surrogateescape")))
        return rewritten

    def body(self, data: bytes, reply: Reply) -> bytes:
        """Rewrite the addresses in a reply's body, or in one piece of it."""
        content_type = reply.content_type
        if b"/" not in data or self._proxy.is_transparent:
            return data
        data = _PAGE_LINK.sub(self._link_in_body, data)
        is_data = any(kind in content_type for kind in _DATA_TYPES) and not content_type.startswith("image/")
        if not is_data or not self.leads_off_proxy(data):
            return data
        # With 202, the reply's address is where the client must ask next.
        own_ids = set() if reply.status == 202 else set(_JSON_SCALAR.findall(data))
        return _WHOLE_ADDRESS.sub(partial(self._whole_address, own_ids), data)

    def leads_off_proxy(self, data: bytes) -> bool:
        """Whether the data holds an address on the host of the upstream that it came from."""
        hosts = (f"/{urlsplit(base).netloc}" for name, base in self._bases if name == self._upstream)
        return not self._proxy.is_transparent and any(host.encode() in data for host in hosts)

    def _cookie(self, value: str) -> str:
        """Rescope a cookie to the proxy, since a client sends it only to the domain, path and scheme that it names."""

        def path(found: re.Match[str]) -> str:
            return found[1] + (urlsplit(link).path if (link := self.on_proxy(found[2])) else self._prefix)

        return _COOKIE_PATH.sub(path, _COOKIE_SCOPE.sub("", value))

    def _header_link(self, link: str) -> str:
        # Left as it is, a link from the upstream's root would be read from the proxy's.
        from_root = link.startswith("/") and not link.startswith("//")
        return self.on_proxy(link) or (urljoin(self._here, link) if from_root else link)

    def _whole_address(self, own_ids: set[bytes], found: re.Match[bytes]) -> bytes:
        field = found["field"] or b""
        # A record's `url` that ends in its own id is part of the record, and agents quote it and store it.
        if field == b"url" and found["link"].rpartition(b"/")[2] in own_ids:
            return found[0]
        is_kept = found["namespace"] or _WEB_PAGE_FIELD.fullmatch(field) or _IDENTIFIER_FIELD.fullmatch(field)
        return found[0] if is_kept else self._link_in_body(found)

    def _link_in_body(self, found: re.Match[bytes]) -> bytes:
        written = found["link"].decode(errors="surrogateescape").replace("\\/", "/")
        link = self.on_proxy(written)
        if link and written.startswith("/"):
            link = link.removeprefix(self._proxy.origin)
        # Where the upstream's url has no path, clients append a link from the root to it, and that still works.
        if link is None or link == self._prefix + written:
            return found[0]
        return found[1] + link.encode(errors="surrogateescape")
