"""A tool call as the emulator sees it: its arguments, its reply as data, and what its address says."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from propcache.api import cached_property

from ...recordings.calls import Call
from ...recordings.matching.footprints import Footprint, path_steps, singular
from ...recordings.matching.recording import Entry
from ...recordings.trees import leaves, words
from .formats import is_distinctive, is_id, is_token
from .values import Style, parse

Record = dict[str, Any]

# Names are only hints. They break ties, and stand in where no real call has shown better.
_FILLER = frozenset(words("all detail details id info new of to"))
_PREPOSITIONS = frozenset(words("by for from in"))
_DELETE_VERBS = frozenset(words("delete destroy erase remove"))
_UPDATE_VERBS = frozenset(words("edit modify patch put set update"))


class PathId(NamedTuple):
    """An id in a request's path."""

    argument: str
    noun: str
    """What the segment before it calls one of its members: `issue` for `/issues/3`."""
    value: str


@dataclass(frozen=True)
class Habits:
    """How an upstream's calls are to be read."""

    selector: str | None = None
    """The argument that chooses a type, such as a table. A tool is learned apart for each of its values."""
    wrapper: str | None = None
    """The argument that holds a record's fields, as `data` does in `{"data": {"title": "x"}}`."""


class Argument(NamedTuple):
    """One value in a call's arguments, at any depth."""

    path: str
    """Where it is, as in `notes[].author`."""
    value: Any
    item: Any
    """The element of a list that it is, or is in. None outside lists."""


@lru_cache(maxsize=4096)
def id_type(name: str) -> str | None:
    """Return what a field is the id of: `order` for `order_id`, empty for `id`, None if it is no id."""
    *qualifiers, last = words(name) or [""]
    if last not in ("id", "ids", "uuid", "guid", "sid", "number"):
        return None
    return qualifiers[-1] if qualifiers else None if last == "number" else ""


@lru_cache(maxsize=4096)
def noun_of(name: str) -> str:
    """Return the thing that a name speaks of: `invoice` for `find_invoices_by_date`."""
    parts = takewhile(lambda word: word not in _PREPOSITIONS, words(name))
    return singular(next((word for word in reversed(list(parts)) if word not in _FILLER), ""))


def _arguments_in(value: Any, path: str, item: Any) -> Iterator[Argument]:
    yield Argument(path, value, item)
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _arguments_in(child, f"{path}.{name}", item)
    elif isinstance(value, list):
        for child in value:
            yield from _arguments_in(child, f"{path}[]", child if item is None else item)


@dataclass(frozen=True, eq=False)
class ParsedCall:
    """A tool call with its arguments and its reply as data."""

    entry: Entry
    when: float | None
    """When the call was made. None where the time is not known, as in a transcript."""
    server: str | None = None
    """The upstream, if it went to an MCP server."""
    text_block: str | None = None
    """The text that an MCP result has beside its structured content."""
    habits: Habits | None = None

    @cached_property
    def _readings(self) -> "dict[Habits, ParsedCall]":
        return {}

    def read_with(self, habits: Habits | None) -> "ParsedCall":
        """Return the call as an upstream with these habits means it. It is the same object each time."""
        if habits is None or habits == self.habits:
            return self
        if habits not in self._readings:
            self._readings[habits] = replace(self, habits=habits)
        return self._readings[habits]

    @cached_property
    def selection(self) -> str | None:
        """The type that a generic tool is called for."""
        value = self.given.get(self.habits.selector or "") if self.habits else None
        return str(value) if is_id(value) else None

    def is_on_other_server(self, other: "ParsedCall") -> bool:
        """Whether the two went to different MCP servers, which may each have a tool of the same name."""
        return bool(self.server and other.server) and self.server != other.server

    @property
    def call(self) -> Call:
        return self.entry.call

    @property
    def digest(self) -> bytes:
        """What is the same for equal calls."""
        return self.entry.key.digest

    @property
    def is_write(self) -> bool:
        return self.call.changes_state

    @property
    def is_read(self) -> bool:
        return not self.is_write and self.call.effect != "pure"

    @property
    def has_succeeded(self) -> bool:
        return self.call.reply is not None and not self.call.failed and self.call.source != "rejected"

    @property
    def upstream(self) -> str:
        return self.server or self.call.request.upstream

    @property
    def method(self) -> str | None:
        return self.call.request.method if self.call.request.tool_name is None else None

    @property
    def status(self) -> int:
        return self.call.reply.status if self.call.reply else 0

    @property
    def value(self) -> Any:
        return self._parsed[0]

    @property
    def style(self) -> Style:
        return self._parsed[1]

    @cached_property
    def _parsed(self) -> tuple[Any, Style]:
        return parse(self.call.reply.text) if self.call.reply else (None, Style())

    @cached_property
    def names(self) -> Footprint:
        """What the request alone names."""
        return Footprint.of(self.call.request, self.entry.operation)

    @property
    def _has_own_route(self) -> bool:
        """Whether a tool table spells out its path. One with `**` stands for many routes, which are learned apart."""
        operation = self.entry.operation
        return bool(operation.tool) and not (operation.path_template and ".*" in operation.path_template.pattern)

    @cached_property
    def _plain_steps(self) -> tuple[tuple[str, bool], ...]:
        """Its path's segments, before any is guessed to be an id."""
        return path_steps(self.call.request, self.entry.operation)

    @cached_property
    def _steps(self) -> list[tuple[str, bool]]:
        steps = list(self._plain_steps)
        if self._has_own_route:
            return steps
        steps = [(step, is_key or is_token(step)) for step, is_key in steps]
        # With no template to say so, `/users/kim` still addresses one user.
        if len(steps) > 1 and not steps[-2][1] and steps[-2][0].endswith("s"):
            steps[-1] = (steps[-1][0], True)
        return steps

    @property
    def is_path_guessed(self) -> bool:
        """Whether its last segment is only taken to be an id. `/tickets/count` looks just like one ticket."""
        return self._steps != list(self._plain_steps)

    @cached_property
    def tool(self) -> str:
        """The name under which the call is learned."""
        return f"{self.own_tool} ({self.selection})" if self.selection else self.own_tool

    @cached_property
    def own_tool(self) -> str:
        route = "".join("/{}" if is_id else f"/{step}" for step, is_id in self._steps)
        name = self.entry.operation.tool
        if name and self._has_own_route:
            return name
        return f"{name} {self.method} {route}" if name else f"{self.method} /{self.call.request.upstream}{route}"

    @cached_property
    def noun(self) -> str:
        """What the call seems to be about: its collection, or a word of its name."""
        steps = [step for step, is_id in self._steps if not is_id]
        return noun_of(self.selection or (steps[-1] if steps else self.tool))

    @cached_property
    def _ids_in_path(self) -> list[PathId]:
        declared = {value: name for name, value in self.entry.operation.path_parameters(self.call.request).items()}
        ids = []
        noun = ""
        for step, is_key in self._steps:
            if is_key:
                ids.append(PathId(declared.get(step, f"{noun}_id"), noun, step))
            else:
                noun = noun_of(step)
        return ids

    @cached_property
    def given(self) -> Record:
        """Its arguments just as they were sent."""
        in_path = {each.argument: each.value for each in self._ids_in_path}
        return in_path | self.entry.operation.arguments(self.call.request)

    @property
    def is_wrapped(self) -> bool:
        return self.habits is not None and isinstance(self.given.get(self.habits.wrapper or ""), dict)

    @cached_property
    def arguments(self) -> Record:
        """Its arguments, with those inside a wrapper taken out of it."""
        if not (self.habits and self.is_wrapped):
            return self.given
        outer = {name: value for name, value in self.given.items() if name != self.habits.wrapper}
        return self.given[self.habits.wrapper or ""] | outer

    @cached_property
    def path_ids(self) -> list[PathId]:
        ids = self._ids_in_path
        return [*ids[:-1], ids[-1]._replace(noun=self.noun)] if self.selection and ids and self._steps[-1][1] else ids

    @cached_property
    def path_arguments(self) -> frozenset[str]:
        """The names of the arguments that are in its path."""
        return frozenset(each.argument for each in self.path_ids)

    @cached_property
    def every_argument(self) -> list[Argument]:
        return [each for name, value in self.arguments.items() for each in _arguments_in(value, name, None)]

    @cached_property
    def texts(self) -> set[str]:
        """The values in its arguments that would not turn up elsewhere by chance."""
        return {str(leaf) for _, leaf in leaves(self.arguments) if is_distinctive(leaf) or len(str(leaf)) > 200}

    @cached_property
    def context(self) -> dict[str, str]:
        """The parents that its path names, by noun: `{"issue": "3"}` for `/issues/3/comments`."""
        context: dict[str, str] = {}
        for each in self.path_ids[:-1] if self.path_target else self.path_ids:
            context[each.noun] = f"{context[each.noun]}/{each.value}" if each.noun in context else each.value
        return context

    @property
    def path_target(self) -> PathId | None:
        """The id that its path ends in, if any."""
        return self.path_ids[-1] if self.path_ids and self._steps[-1][1] else None

    @cached_property
    def target(self) -> str | None:
        """The argument that, by its place or its name, addresses the one record that the call is about."""
        if self.path_ids:
            return self.path_target and self.path_target.argument
        last = words(self._steps[-1][0]) if self._steps and self.method in ("GET", "POST") else []
        if len(last) == 1 and last[0].endswith("s"):  # a collection, and not a tool's name used as a path
            return None
        nouns = ("", *map(singular, words(self.tool)))
        return next((name for name, value in self.arguments.items() if id_type(name) in nouns and is_id(value)), None)

    @property
    def seems_to_delete(self) -> bool:
        """Whether, by convention, it deletes its target. `remove_order_item(order_id)` leaves the order in place."""
        if self.target is None:
            return False
        is_about_target = bool(self.path_target) or id_type(self.target) in ("", self.noun)
        is_named_so = self.method in (None, "POST") and not _DELETE_VERBS.isdisjoint(words(self.tool))
        return self.method == "DELETE" or (is_named_so and is_about_target)

    @property
    def is_mere_receipt(self) -> bool:
        """Whether its reply is a stub for a write to a record that is there, and so shows no record at all."""
        return self.call.source == "stubbed" and (self.seems_to_assign or self.seems_to_delete)

    @property
    def seems_to_assign(self) -> bool:
        """Whether, by convention, it sets its target's fields to its arguments."""
        is_named_so = self.call.source == "stubbed" and not _UPDATE_VERBS.isdisjoint(words(self.tool))
        is_posted_to_record = self.method == "POST" and bool(self.path_target)
        return self.target is not None and (self.method in ("PUT", "PATCH") or is_named_so or is_posted_to_record)
