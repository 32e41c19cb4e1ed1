"""Helpers for JSON-like values whose shape nobody has promised."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

Path = tuple[str, ...]

# `json.dumps` would make one of these for every value.
_READABLE = json.JSONEncoder(ensure_ascii=False)
_CANONICAL = {
    is_ascii: json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=is_ascii)
    for is_ascii in (True, False)
}


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int:
    """Return a number as a whole count. Anything else, or a negative or huge number, gives 0."""
    return int(value) if type(value) in (int, float) and 0 <= value < 2**53 else 0


def dicts(value: Any) -> list[dict[str, Any]]:
    """Return the objects in a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def dig(value: Any, *keys: str) -> Any:
    """Follow keys down through nested objects. Return None if one is missing."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def children(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the items of an object or a list, each with its key or its index as text."""
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        yield from ((str(index), item) for index, item in enumerate(value))


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every scalar, with the path to it."""
    if isinstance(value, dict | list):
        for key, child in children(value):
            yield from leaves(child, (*path, key))
    else:
        yield path, value


def objects(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every object, the value itself included."""
    if isinstance(value, dict):
        yield value
    for _, child in children(value):
        yield from objects(child)


def scalar_text(value: Any) -> str:
    """Return a value as it would read in a URL or a sentence: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else _READABLE.encode(value)


def canonical(value: Any, *, is_ascii: bool = True) -> str:
    """Return one spelling for equal values, whatever their key order. Unlike `==`, it tells 1 from true."""
    return _CANONICAL[is_ascii].encode(value)


def words(name: str) -> list[str]:
    """Return the lower-case words of a name in snake, kebab, dotted or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", name)]


def plain_name(name: str) -> str:
    """Return one spelling for names that look the same: composed accents, plain spaces and no invisible marks."""
    visible = re.sub("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]", "", name).replace("\u2011", "-")
    return re.sub(r"[^\S\n]+", " ", unicodedata.normalize("NFC", visible)).strip()


def shorten(text: str, width: int = 120) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
