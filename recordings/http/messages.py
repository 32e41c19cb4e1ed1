"""HTTP requests and replies, decoded and apart from any one HTTP library."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, NamedTuple, Self, TypeVar
from urllib.parse import quote, unquote

from propcache.api import cached_property  # Python 3.11's own takes a lock, and every message pays for it

from .bodies import Content, json_bytes, json_or, parse_body, parse_form

Headers = list[tuple[str, str]]
T = TypeVar("T")

TOOLS = "tools"
"""The upstream of a tool that is called by name."""
TRANSCRIPT = "model"
"""The upstream of a model call that was imported from a transcript."""
PROXY_MARK = "http://elsewise.invalid"
"""Stands in stored calls for the proxy's own address, which differs from run to run."""

EFFECT_HEADER = "elsewise-effect"
"""On a tool called by name: the effect that its own code declares."""
SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
JSON_TYPE = ("content-type", "application/json")
FORM_TYPE = ("content-type", "application/x-www-form-urlencoded")
TEXT_TYPE = ("content-type", "text/plain; charset=utf-8")

_CONTROL_BYTES = bytes([*range(9), *range(10, 32), 127])
# These describe one connection or one framing of the body, not the message.
_PER_HOP = frozenset(
    {
        "connection",
        "content-length",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


@lru_cache(maxsize=1024)
def _is_end_to_end(name: str) -> bool:
    return name.lower() not in _PER_HOP and not name.lower().startswith(("x-elsewise-", ":"))


def end_to_end(headers: Iterable[tuple[str, str]]) -> Headers:
    """Return the headers that belong to the message itself."""
    return [pair for pair in headers if _is_end_to_end(pair[0])]


def upstream_name(host: str) -> str:
    """Make a name for a host that the configuration does not name.

    It always has a dash, so it is never a reserved name.
    """
    name = re.sub(r"[^a-z0-9]+", "-", host.lower()).strip("-")
    return name if "-" in name else f"{name}-host"


def wire_headers(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Decode raw headers, without their control characters. `wire_bytes` gives back any byte that is not UTF-8."""
    return [
        (name.decode(errors="surrogateescape"), value.translate(None, _CONTROL_BYTES).decode(errors="surrogateescape"))
        for name, value in raw
    ]


def wire_bytes(text: str) -> bytes:
    """Encode a message's head, with the bytes that it came with."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # an imported file may hold any lone surrogate
        return text.encode(errors="backslashreplace")


def header(headers: Headers, name: str) -> str:
    """Return all values under a lower-case name, joined as HTTP joins them; empty if there is none."""
    values = []
    for key, value in headers:  # on Python 3.11 a comprehension is a call of its own, and this runs very often
        if key.lower() == name:
            values.append(value)
    return ", ".join(values)


def with_header(headers: Headers, name: str, value: str) -> Headers:
    """Return a copy with the header replaced, or removed if the value is empty."""
    others = [pair for pair in headers if pair[0].lower() != name]
    return [*others, (name, value)] if value else others


def decoded_path(path: str) -> str:
    """Percent-decode a path, except that an encoded slash stays within its segment."""
    if "%" not in path:
        return path
    return "/".join(unquote(part, errors="surrogateescape").replace("/", "%2F") for part in path.split("/"))


@dataclass(frozen=True)
class Request:
    """An HTTP request to an upstream. A tool called by name takes this form too."""

    upstream: str
    method: str
    path: str
    """The path as it was sent, below the upstream's URL."""
    query: str = ""
    headers: Headers = field(default_factory=list)
    body: bytes = b""
    """The body, decompressed."""
    compressed: tuple[str, bytes] | None = None
    """The Content-Encoding and body as they came, which is how they are sent on. Never stored."""

    @classmethod
    def by_name(cls, tool: str, arguments: Any) -> Self:
        path = "/" + quote(tool, safe="", errors="replace")
        return cls(TOOLS, "POST", path, "", [JSON_TYPE], json_bytes(arguments))

    @property
    def tool_name(self) -> str | None:
        return unquote(self.path[1:]) if self.upstream == TOOLS else None

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @cached_property
    def content(self) -> Content:
        return parse_body(self.body, header(self.headers, "content-type"))

    def drop_content(self) -> None:
        """Free the parsed body, which is many times the size of its bytes."""
        vars(self).pop("content", None)

    @cached_property
    def query_fields(self) -> dict[str, Any]:
        return parse_form(self.query) if self.query else {}

    def __str__(self) -> str:
        if self.upstream == TOOLS:
            return f"tool {self.tool_name}"
        return f"{self.method} /{self.upstream}{self.target}"


class StoredRequest(Request):
    """A request read from the store.

    Its body stays packed and is parsed anew when asked for, since a long conversation's would fill the memory.
    """

    @property
    def body(self) -> bytes:  # pyright: ignore[reportIncompatibleVariableOverride]
        held = self.__dict__["_body"]
        return held if isinstance(held, bytes) else held.unpacked()

    @body.setter
    def body(self, value: Any) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self.__dict__["_body"] = value

    @property
    def content(self) -> Content:  # pyright: ignore[reportIncompatibleVariableOverride]
        return _last_parsed(self.body, header(self.headers, "content-type"))


_last_parsed = lru_cache(maxsize=2)(parse_body)


class Chunk(NamedTuple):
    """A piece of a reply's body, and when it came."""

    at: float
    """Seconds after the request."""
    data: bytes


@dataclass
class Reply:
    """An HTTP reply, whole or streamed."""

    status: int
    headers: Headers
    chunks: list[Chunk]
    """The body, decompressed. A stream has a chunk for each event; any other reply has one."""
    streamed: bool = False

    @classmethod
    def of_json(cls, value: Any, status: int = 200) -> Self:
        return cls(status, [JSON_TYPE], [Chunk(0, json_bytes(value))])

    @classmethod
    def of_text(cls, text: str, status: int = 200) -> Self:
        """Make a reply from a tool's result, typed as JSON where it is JSON."""
        content_type = TEXT_TYPE if json_or(text) is None else JSON_TYPE
        return cls(status, [content_type], [Chunk(0, text.encode(errors="backslashreplace"))])

    @classmethod
    def of_value(cls, value: Any, status: int = 200) -> Self:
        return cls.of_text(value, status) if isinstance(value, str) else cls.of_json(value, status)

    @property
    def body(self) -> bytes:
        return self.chunks[0].data if len(self.chunks) == 1 else b"".join([chunk.data for chunk in self.chunks])

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def value(self) -> Any:
        """The body as JSON where it is JSON, else as text."""
        return json_or(self.body, self.text)

    @cached_property
    def content_type(self) -> str:
        return header(self.headers, "content-type").partition(";")[0].strip().lower()


class MessageCache(Generic[T]):
    """Keeps one value on each message, for the module that works it out. A changed copy of a message has none.

    Replays meet the same messages again and again, and this is `cached_property` for code outside their class.
    """

    def __init__(self, name: str) -> None:
        self._attribute = sys.intern(f"_cached {name}")

    def get(self, message: Request | Reply) -> T | None:
        return message.__dict__.get(self._attribute)

    def put(self, message: Request | Reply, value: T) -> T:
        message.__dict__[self._attribute] = value
        return value

    def drop(self, message: Request | Reply) -> T | None:
        return message.__dict__.pop(self._attribute, None)
