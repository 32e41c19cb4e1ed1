"""Read a body as JSON, a form or a multipart upload, so that its fields can be matched and judged."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from typing import Any, Literal
from urllib.parse import parse_qsl

import orjson

from ..errors import BadRequest

MAX_DEPTH = 128

_BOUNDARY = re.compile(r'boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_BRACKETED = re.compile(r"[^\[\]]+(?:\[[^\[\]]*\])+")
_LARGE_FLOAT = re.compile(rb"e\+\d+(?:[,\]}]|$)")
_VALUE_START = re.compile(r'\s*(?:[{\["\d-]|true|false|null|NaN|Infinity)')
_WORD_START = re.compile(rb"(?!true|false|null|NaN|Infinity)[A-Za-z][^\x00]")  # a zero byte may be of UTF-16
_JSON_START = re.compile(rb"[\s\x00\xef\xbb\xbf\xff\xfe]*[{\[]")


@dataclass(frozen=True, slots=True)
class Content:
    """A parsed body, and the format that it was in."""

    format: Literal["empty", "json", "form", "multipart", "opaque"]
    value: Any
    repeats_keys: bool = False
    """JSON with a key twice in one object: parsers disagree on which value counts."""


def _too_deep(limit: int) -> BadRequest:
    return BadRequest(f"The data is nested more than {limit} levels deep. Flatten it.")


def check_depth(value: Any, limit: int = MAX_DEPTH) -> None:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise _too_deep(limit)


class _NotANumber(float):
    """NaN or Infinity. orjson would write it as null, but refuses a subclass."""


_EXACT = json.JSONDecoder(parse_constant=_NotANumber)


def _parse_plain(data: bytes) -> Any:
    """Parse JSON quickly, or return None if it may repeat a key or be nested too deeply.

    Writing it out again shows both: a repeated key loses a colon, and orjson refuses over 255 levels.
    """
    if b"\\" in data and re.search(rb"\\u003[aA]", data):
        return None
    try:
        value = nested = orjson.loads(data)
        colons = _count(b":", data)
        if colons + _count(b"[", data) >= MAX_DEPTH:  # an object that holds anything has a colon
            for _ in range(255 - MAX_DEPTH):
                nested = [nested]
        again = orjson.dumps(nested)
        if _count(b":", again) != colons:
            return None
        may_be_rounded = b"+" in again and _LARGE_FLOAT.search(again)  # orjson reads a huge integer as a float
        return _EXACT.decode(data.decode()) if may_be_rounded else value
    except (RecursionError, ValueError, orjson.JSONEncodeError):
        return None


def _count(character: bytes, data: bytes) -> int:
    return len(data) - len(data.replace(character, b""))  # on text, four times as quick as `count`


def parse_json(data: bytes | str) -> Content:
    """Parse JSON, and note whether it repeats a key.

    Raises ValueError for what is not JSON, and BadRequest for absurd nesting.
    """
    plain = _parse_plain(data if isinstance(data, bytes) else data.encode(errors="surrogatepass"))
    return _parse_exactly(data) if plain is None else Content("json", plain)


def _parse_exactly(data: bytes | str) -> Content:
    """Parse JSON with the standard parser, which keeps integers beyond 64 bits exact and shows repeated keys."""
    repeats_keys = False

    def to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats_keys
        fields = dict(pairs)
        repeats_keys |= len(fields) != len(pairs)
        return fields

    try:
        value = json.loads(data, object_pairs_hook=to_object, parse_constant=_NotANumber)
    except RecursionError:
        raise _too_deep(MAX_DEPTH) from None
    check_depth(value)
    return Content("json", value, repeats_keys)


def json_or(data: bytes | str, default: Any = None) -> Any:
    is_prose = not _VALUE_START.match(data) if isinstance(data, str) else _WORD_START.match(data)
    if is_prose:  # most text is, and an error is slow to raise
        return default
    try:
        return parse_json(data).value
    except (ValueError, BadRequest):
        return default


def json_bytes(value: Any) -> bytes:
    # A lone surrogate has no UTF-8 form; its backslash escape is valid JSON for the same string.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def nest(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Arrange form fields as a tree: `a[b]=1` nests, and a repeated name becomes a list."""
    grouped: dict[str, list[Any]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    tree: dict[str, Any] = {}
    for name in sorted(grouped):
        *parents, last = name.replace("]", "").split("[") if _BRACKETED.fullmatch(name) else [name]
        if len(parents) >= MAX_DEPTH:
            raise _too_deep(MAX_DEPTH)
        value = grouped[name][0] if len(grouped[name]) == 1 else grouped[name]
        node = tree
        for parent in parents:
            if not isinstance(node.setdefault(parent, {}), dict):
                node[parent] = {"[]": node[parent]}  # the name has both a value and parts
            node = node[parent]
        node[last] = value
    return tree


def parse_form(text: str) -> dict[str, Any]:
    return nest(parse_qsl(text, keep_blank_values=True, errors="surrogateescape"))


def _text_or_digest(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "sha256:" + hashlib.sha256(data).hexdigest()


def _parse_multipart(body: bytes, boundary: bytes) -> dict[str, Any]:
    _preamble, *parts, end = (b"\r\n" + body).split(b"\r\n--" + boundary)
    if not end.startswith(b"--"):
        raise ValueError("no closing boundary")
    fields: list[tuple[str, Any]] = []
    for part in parts:
        head, data = part.split(b"\r\n\r\n", 1)
        headers = HeaderParser().parsestr(head.lstrip().decode(errors="backslashreplace"))
        name = collapse_rfc2231_value(headers.get_param("name", "", header="content-disposition"))
        if name and headers.get_filename() is None:
            fields.append((name, _text_or_digest(data)))
        else:
            digest = hashlib.sha256(data).hexdigest()
            file = {"filename": headers.get_filename(), "type": headers.get_content_type(), "sha256": digest}
            fields.append((name, file))
    return nest(fields)


def parse_body(body: bytes, content_type: str) -> Content:
    if not body:
        return Content("empty", None)
    media_type = content_type.partition(";")[0].strip().lower()
    try:
        if media_type.startswith("multipart/") and (found := _BOUNDARY.search(content_type)):
            return Content("multipart", _parse_multipart(body, (found[1] or found[2]).encode()))
        # JSON often travels under another type: curl calls it a form unless told otherwise.
        if "json" in media_type or _JSON_START.match(body):
            return parse_json(body)
    except (ValueError, TypeError):  # the mail parser raises TypeError for some malformed parameters
        pass
    if media_type == "application/x-www-form-urlencoded":
        return Content("form", parse_form(body.decode(errors="surrogateescape")))
    return Content("opaque", _text_or_digest(body))
