"""Every way that an upstream might read a request.

Servers disagree about encoded slashes, overrides, letter case and repeated fields. A request counts as a
read only if it is one however it is read, and as a write if any reading makes it one.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from ...recordings.http.bodies import parse_form
from ...recordings.http.messages import Request, decoded_path, header
from ...recordings.matching.keys import METHOD_OVERRIDES
from ...recordings.trees import Path, leaves, scalar_text
from .graphql import GraphQLOperation, selected

_PLAIN_PATH = re.compile(r"(?:/[\w~@:,+=$-]+(?:\.[\w~@:,+=$-]+)*)*+/?", re.ASCII)
_DOT_SEGMENT = re.compile(r"(?:^|/)\.\.?(?:/|$)")
_PATH_OVERRIDES = ("x-original-url", "x-original-uri", "x-rewrite-url")
_OVERRIDE_FIELDS = ("_method", ".method", "$httpmethod")  # PHP reads the first two alike; the last is Google's
_MUTATION = re.compile(r"\bmutation\b")
_MOST_PATHS = 64
_PATH_HABITS = (
    unquote,
    lambda path: path.replace("\\", "/"),
    lambda path: re.sub(r"//+", "/", path),
    lambda path: re.sub(r";[^/]*", "", path),
    lambda path: re.split(r"[?#\x00]", path)[0],
    lambda path: "/".join(part.strip() for part in path.split("/")),
    lambda path: "/".join(part.rstrip(".") or part for part in path.split("/")),
    lambda path: posixpath.normpath(path) if _DOT_SEGMENT.search(path) else path,
)


class _Paths(NamedTuple):
    """The ways to read one path, decoded, and why no rule can vouch for it, if so."""

    readings: frozenset[str]
    doubt: str | None


@lru_cache(maxsize=128)
def _read_path(path: str) -> _Paths:
    found = {path}
    unread = [] if _PLAIN_PATH.fullmatch(path) else [path]
    while unread and len(found) <= _MOST_PATHS:
        current = unread.pop()
        new = {habit(current) for habit in _PATH_HABITS} - found
        found |= new
        unread += new
    doubt = None
    if len(found) > _MOST_PATHS:
        doubt = "its path can be read in too many ways"
    elif any(map(_DOT_SEGMENT.search, found)):
        doubt = "its path has a dot segment"
    return _Paths(frozenset(decoded_path(each) or "/" for each in found), doubt)


def _fold(name: str) -> str:
    return name.strip().casefold()


def _lookup(value: Any, path: Path, *, loosely: bool) -> Iterator[str | None]:
    """Yield the values at a path, looking into each item of a list. None stands for an item that lacks it."""
    if not path:
        yield from (scalar_text(leaf) for _, leaf in leaves(value))
    elif isinstance(value, list):
        if path[0].isdigit():
            value = value[int(path[0]) : int(path[0]) + 1]
            path = path[1:]
        yield from (found for item in value for found in _lookup(item, path, loosely=loosely))
    elif isinstance(value, dict):
        # Forms spell nesting with dots too, as in AWS's `Filter.1.Name`.
        for length in range(1, len(path) + 1):
            wanted = ".".join(path[:length])
            if names := [name for name in value if (_fold(name) == _fold(wanted) if loosely else name == wanted)]:
                yield from (found for name in names for found in _lookup(value[name], path[length:], loosely=loosely))
                return
        yield None
    else:
        yield None


def _graphql_in(trees: list[Any]) -> list[GraphQLOperation | None]:
    def found(name: str) -> list[str]:
        return [text for tree in trees for text in _lookup(tree, (name,), loosely=True) if text]

    texts = found("query") + [tree for tree in trees if isinstance(tree, str)]
    return [operation for text in texts for operation in selected(text, found("operationName")) or [None]]


def _header_values(request: Request) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, value in request.headers:
        found.setdefault(name.lower().replace("_", "-"), []).append(value)
    return found


def _field_trees(request: Request) -> list[Any]:
    """Return the request's fields: the body first, then each other way that they can be read."""
    trees = [request.content.value, request.query_fields]
    texts = [request.query]
    if "x-www-form-urlencoded" in header(request.headers, "content-type").lower():
        texts.append(request.body.decode(errors="surrogateescape"))
        if request.content.format != "form":
            trees.append(parse_form(texts[1]))
    # Some servers also split at semicolons. Only the extra fields are added, not the cut-off values.
    extra = [piece for text in texts if ";" in text for pair in text.split("&") for piece in pair.split(";")[1:]]
    return [*trees, parse_form("&".join(extra))] if extra else trees


def _top_names(trees: list[Any]) -> set[str] | None:
    """Return the case-folded names of the top-level fields. None for a batch, whose items each have their own."""
    if isinstance(trees[0], list):
        return None
    return {_fold(name) for tree in trees if isinstance(tree, dict) for name in tree}


class Readings:
    """The paths, methods and fields that different servers could see in one request."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.paths, self._path_doubt = _read_path(request.path or "/")
        self._headers = _header_values(request)
        self._trees = _field_trees(request)
        self._top_names = _top_names(self._trees)
        self.overrides = self._overrides()
        self.methods = {request.method.upper(), *self.overrides}

    def stated(self, place: str, path: Path) -> list[str | None]:
        """Return a field's values, read exactly where and as a rule spells it."""
        if place == "header":
            return [value for name, value in self.request.headers if name.lower() == path[0].lower()]
        tree = self.request.query_fields if place == "query" else self.request.content.value
        return list(_lookup(tree, path, loosely=False))

    def possible(self, place: str, path: Path) -> list[str]:
        """Return whatever a lenient server could take for a field: in any case, from the query or the body."""
        if place == "header":
            values = self._headers.get(path[0].lower().replace("_", "-"), ())
            return [part.strip() for value in values for part in {value, *value.split(",")}]
        if self._top_names is not None and len(path) == 1 and _fold(path[0]) not in self._top_names:
            return []
        return [value for tree in self._trees for value in _lookup(tree, path, loosely=True) if value is not None]

    @cached_property
    def graphql(self) -> list[GraphQLOperation | None]:
        """The request's GraphQL operations. None stands for an unreadable document, or a batch's item with none."""
        body, *elsewhere = self._trees
        if not isinstance(body, list):
            return _graphql_in(self._trees)
        return [operation for item in body for operation in _graphql_in([item]) or [None]] + _graphql_in(elsewhere)

    @property
    def doubt(self) -> str | None:
        """Why no rule can vouch for this request, if so."""
        request = self.request
        if self._path_doubt:
            return self._path_doubt
        if "#" in request.target:
            return "its target has a fragment"
        if not self._headers.keys().isdisjoint(_PATH_OVERRIDES):
            return "a header overrides its path"
        if header(request.headers, "content-encoding"):
            return "its body has an unknown Content-Encoding"
        if request.content.repeats_keys:
            return "its JSON body repeats a key"
        if request.content.format == "opaque" and b"_method" in request.body.lower():
            return "its body cannot be parsed, and may override the method"
        return None

    @cached_property
    def has_mutation(self) -> bool:
        texts = self.possible("body", ("query",))
        if "graphql" in header(self.request.headers, "content-type").lower():
            texts.append(scalar_text(self.request.content.value))
        if not any("{" in text and _MUTATION.search(text) for text in texts):
            return False
        return any(operation is None or operation.type == "mutation" for operation in self.graphql)

    def _overrides(self) -> set[str]:
        """Return the methods that a header or a field asks the server to use in place of the request's own."""
        values = []
        for name in self._headers.keys() & METHOD_OVERRIDES:
            values += self.possible("header", (name,))
        if self._top_names is None or not self._top_names.isdisjoint(_OVERRIDE_FIELDS):
            for name in _OVERRIDE_FIELDS:
                values += self.possible("query", (name,))
        return {value.strip().upper() for value in values if value.strip()}
