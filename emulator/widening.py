"""Choose the extra reads that would add most to what is known of a system."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from ..recordings.trees import as_dict, as_list, canonical, leaves
from .answering.listings import Listing, next_token
from .emulation import Knowledge
from .programs.filters import SEARCHES
from .programs.lists import Paging
from .world.formats import is_id
from .world.parsed_calls import Habits, ParsedCall, Record, id_type, noun_of
from .world.schema import Reference

_PAGE_SIZE = 100
_MOST_VALUES = 500
_LARGEST_BATCH = 50
_MOST_SEARCHED_FIELDS = 6
_NO_SUCH_TEXT = "zqxjkv"
_SCHEME = re.compile(r"https?://")


@dataclass(frozen=True)
class ReadTool:
    """A declared read, as far as its configuration tells."""

    name: str
    in_path: dict[str, str]
    """The arguments in its path, each with the noun of the segment before it."""
    selected: dict[str, str] = field(default_factory=dict)
    """For a generic tool, the argument that chooses a type, with its value."""

    @property
    def learned_as(self) -> str:
        return "".join([self.name, *(f" ({value})" for value in self.selected.values())])


class Probe(NamedTuple):
    """A read that would be worth making."""

    tool: str
    arguments: Record
    why: str


def _in_turn(sequences: list[Iterator[Probe]]) -> Iterator[Probe]:
    """Take from each sequence in turn, so that no tool uses up the budget."""
    return (each for row in zip_longest(*sequences) for each in row if each)


class Planner:
    """Proposes reads of one upstream, the most useful first."""

    def __init__(self, knowledge: Knowledge, upstream: str, own: str | None = None) -> None:
        """`own` names the session being recorded, whose records come first."""
        self._knowledge = knowledge
        self._schema = knowledge.model.schema
        self._upstream = upstream
        self._paging = knowledge.model.paging.get(upstream, Paging())
        traces = sorted(
            knowledge.baseline.traces, key=lambda trace: (trace.session.origin != own, -trace.session.started)
        )
        every = (each for trace in traces for each in trace.parsed_calls)
        self._calls = [each for each in every if self._schema.upstream_of(each) == upstream]
        self._made = {(each.own_tool, self._spelled(self._schema.inputs(each))) for each in self._calls}
        self._used: dict[str, list[Any]] = defaultdict(list)
        """The values that arguments of each name have had, in any tool."""
        for name, value in (pair for each in self._calls if not each.call.failed for pair in each.arguments.items()):
            self._used[name] += [each for each in as_list(value) or [value] if is_id(each)]

    @staticmethod
    def _spelled(arguments: Record) -> str:
        return canonical({name: str(value) for name, value in arguments.items()})

    def probes(self, tools: list[ReadTool]) -> Iterator[Probe]:
        """Yield the reads that no session has lately made."""
        tools = [each for tool in tools for each in self._for_each_type(tool)]
        stages = (self._whole_lists, self._next_pages, self._searches, self._by_name)
        for probe in chain.from_iterable(_in_turn([stage(tool) for tool in tools]) for stage in stages):
            if (mark := (probe.tool, self._spelled(probe.arguments))) not in self._made:
                self._made.add(mark)
                yield probe

    def _for_each_type(self, tool: ReadTool) -> list[ReadTool]:
        selector = self._schema.habits.get(self._upstream, Habits()).selector
        if selector is None or selector not in self._required(tool):
            return [tool]
        return [replace(tool, selected={selector: str(value)}) for value in dict.fromkeys(self._used[selector])]

    def _real(self, tool: ReadTool) -> list[ParsedCall]:
        return [each for each in self._calls if each.tool == tool.learned_as and not each.call.failed]

    def _required(self, tool: ReadTool) -> list[str]:
        return list(
            dict.fromkeys([*tool.in_path, *as_list(self._schema.parameters.get(tool.name, {}).get("required"))])
        )

    def _reference(self, tool: ReadTool, name: str) -> Reference | None:
        """Return what an argument names: as this tool's calls show, or as those of another with that argument do."""
        tables = [
            self._schema.references.get(each, {}) for each in (tool.learned_as, *{call.tool for call in self._calls})
        ]
        is_own_name = not tool.selected and (id_type(name) not in (None, "") or (name in tool.in_path and name != "id"))
        found = (table.get(name) or table.get(f"{name}[]") for table in (tables if is_own_name else tables[:1]))
        noun = tool.in_path.get(name) or id_type(name) or (noun_of(tool.name) if id_type(name) == "" else "")
        hinted = (
            self._schema.named(self._upstream, noun) if noun and list(tool.in_path.values()).count(noun) < 2 else None
        )
        key = hinted and self._schema.types[hinted].key
        return next(filter(None, found), Reference(hinted, key) if hinted and key else None)

    def _parents(self, tool: ReadTool) -> Record:
        """Return the latest values of the path's arguments that only say where the tool works, such as an owner."""
        *parents, last = [*tool.in_path] or [""]
        is_shared = list(tool.in_path.values()).count(tool.in_path.get(last, "")) > 1
        names = [*parents, last] if last and (is_shared or not self._reference(tool, last)) else parents
        return {name: self._used[name][0] for name in names if self._used[name]} | tool.selected

    def _open(self, tool: ReadTool) -> list[str]:
        """Return the arguments that a call of the tool must be given."""
        return [name for name in self._required(tool) if name not in self._parents(tool)]

    def _is_text(self, tool: ReadTool, name: str) -> bool:
        """Whether an argument is, or may be, words to search for."""
        query = self._knowledge.model.program(tool.learned_as).query
        if query and name in query.filters:
            return all(each.kind in SEARCHES for each in query.filters[name]) or " " in "".join(
                map(str, self._used[name])
            )
        declared = as_dict(as_dict(self._schema.parameters.get(tool.name, {}).get("properties")).get(name))
        return declared.get("type") == "string" and id_type(name) is None and not self._real(tool)

    def _widest(self, tool: ReadTool) -> Record:
        """Return the arguments that make a tool's list as long as it can be."""
        query = self._knowledge.model.program(tool.learned_as).query
        wildcards = {name: values[0] for name, values in query.wildcards.items()} if query else {}
        declared = as_dict(self._schema.parameters.get(tool.name, {}).get("properties"))
        limits = [
            name for name, role in self._paging.roles.items() if role == "limit" and (name in declared or not declared)
        ]
        is_list = bool(query) or (not self._real(tool) and tool.name not in self._schema.parameters)
        return self._parents(tool) | wildcards | dict.fromkeys(limits[:1] if is_list else (), _PAGE_SIZE)

    def _whole_lists(self, tool: ReadTool) -> Iterator[Probe]:
        needed = self._open(tool)
        query = self._knowledge.model.program(tool.learned_as).query
        if query and any(each.source.tool == tool.learned_as for each in self._knowledge.listings.whole(query.type)):
            return
        real = self._real(tool)
        if not needed and (query or not real or any(each.arguments.keys() <= tool.in_path.keys() for each in real)):
            is_new = not self._real(tool)
            yield Probe(tool.name, self._widest(tool), "it has never been called" if is_new else "it lists everything")
        elif len(needed) == 1 and self._is_text(tool, needed[0]):
            yield Probe(tool.name, self._widest(tool) | {needed[0]: ""}, "an empty search may list everything")

    def _next_pages(self, tool: ReadTool) -> Iterator[Probe]:
        listings = (each for same in self._knowledge.listings.of(tool.learned_as).values() for each in same)
        for listing in sorted((each for each in listings if not each.is_complete), key=lambda each: len(each.filters)):
            if listing.members and (paging := self._after(listing)):
                yield Probe(tool.name, listing.filters | paging, "only the start of this list is known")

    def _after(self, listing: Listing) -> Record | None:
        """Return the arguments that ask for what follows a listing's last record."""
        names = {role: name for name, role in self._paging.roles.items()}
        count = len(listing.members)
        size = {names["limit"]: _PAGE_SIZE} if "limit" in names else {}
        if token := listing.last_page and next_token(listing.last_page):
            return size | {
                names.get("cursor") or re.sub(r"^next_?(.)", lambda found: found[1].lower(), token[0]): token[1]
            }
        if "cursor" in names:
            return size | {names["cursor"]: listing.members[-1].key.id}
        if "offset" in names:
            return size | {names["offset"]: count}
        if "page" in names and size:
            known = min(count, _PAGE_SIZE)
            return {names["limit"]: known, names["page"]: self._paging.first_page + count // known}
        return None

    def _searches(self, tool: ReadTool) -> Iterator[Probe]:
        """Yield searches whose results show which fields are searched, in what way, and how nothing is reported."""
        query = self._knowledge.model.program(tool.learned_as).query
        if query is None or not self._knowledge.listings.whole(query.type):
            return
        records = [record for _, record in islice(self._knowledge.baseline.records(query.type), 20)]
        optional = (name for name in query.filters if not self._open(tool))
        for name in (name for name in (*self._open(tool)[:1], *optional) if self._is_text(tool, name)):
            for text in [*islice(_telling_words(records), _MOST_SEARCHED_FIELDS), _NO_SUCH_TEXT]:
                yield Probe(tool.name, self._widest(tool) | {name: text}, "it shows how the search works")

    def _by_name(self, tool: ReadTool) -> Iterator[Probe]:
        """Yield a read for each id or name that is known for the one argument that a tool needs."""
        real = self._real(tool)
        usual = [name for name in (real[0].arguments if real else ()) if all(name in each.arguments for each in real)]
        needed = self._open(tool) or [name for name in usual if name not in (*tool.in_path, *self._paging.roles)]
        if len(needed) != 1 or (self._is_text(tool, needed[0]) and not self._mentioned(needed[0])):
            return
        name = needed[0]
        if self._knowledge.model.program(tool.learned_as).fetch and any(
            each.call.failed for each in self._calls if each.tool == tool.learned_as
        ):
            listed = self._reference(tool, name)
            if listed and all(
                self._knowledge.baseline.record(key, None, "") for key in self._knowledge.baseline.keys[listed.type]
            ):
                return  # every record that is mentioned is known already
        values = list(islice(dict.fromkeys(filter(is_id, self._values(tool, name))), _MOST_VALUES))
        declared = as_dict(as_dict(self._schema.parameters.get(tool.name, {}).get("properties")).get(name))
        if declared.get("type") == "array" or (real and isinstance(real[0].arguments.get(name), list)):
            values = [values[at : at + _LARGEST_BATCH] for at in range(0, len(values), _LARGEST_BATCH)]
        for value in values:
            yield Probe(tool.name, self._parents(tool) | {name: value}, f"replies mention this {name}")
        if values and isinstance(values[0], str) and not _SCHEME.match(str(self._used[name][:1]).strip("['")):
            yield Probe(
                tool.name, self._parents(tool) | {name: _NO_SUCH_TEXT}, "it shows how an unknown one is refused"
            )

    def _values(self, tool: ReadTool, name: str) -> Iterator[Any]:
        used = self._used[name]
        if any(_SCHEME.match(str(each)) for each in used):
            # Merely opening a link that a reply mentions can act, so only other spellings of visited ones are tried.
            yield from (_SCHEME.sub("", each) for each in used if isinstance(each, str))
        elif reference := self._reference(tool, name):
            shown = (entity for each in self._calls if each.is_read for entity in self._schema.entities(each))
            yield from (
                each.record.get(reference.field or "", each.key.id) for each in shown if each.key.type == reference.type
            )
            yield from self._mentioned(name) if name != "id" else ()
        elif name != "id":  # which would be any type's
            yield from (*self._mentioned(name), *used)

    @cached_property
    def _places(self) -> list[dict[Any, None]]:
        """For each place in a read's replies, the short values that it has held."""
        places: dict[tuple[str, ...], dict[Any, None]] = defaultdict(dict)
        for parsed in (each for each in self._calls if each.is_read and not each.call.failed):
            for path, value in _pieces(parsed.value):
                places[parsed.tool, *path][value] = None
        return list(places.values())

    def _mentioned(self, name: str) -> list[Any]:
        """Return the values that replies have wherever they have had a value that this argument was given."""
        used = set(self._used[name])
        sources = (
            found for found in self._places if len(used.intersection(found)) >= min(2, len(used), len(found)) > 0
        )
        return [value for found in sources for value in found]


def _pieces(value: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield a reply's short values, each with a path that is the same for all items of a list. Text is read by line."""
    if isinstance(value, str):
        lines = (line.rpartition(": ")[2].strip() for line in value.splitlines())
        # A place of their own, since text from a tool that otherwise gives data is an error's message.
        return ((("",), line) for line in lines if 0 < len(line) <= 60)
    short = ((path, leaf) for path, leaf in leaves(value) if isinstance(leaf, str) and 0 < len(leaf) <= 60)
    return ((tuple(step for step in path if not step.isdigit()), leaf) for path, leaf in short)


def _telling_words(records: list[Record]) -> Iterator[str]:
    """Yield two words of a text the wrong way round, and for each field a word that only that field of a record has."""
    texts = [{name: value for name, value in record.items() if isinstance(value, str)} for record in records]
    pairs = (
        found
        for each in texts
        for value in each.values()
        if (found := re.search(r"\b([a-z]{4,})\W([a-z]{4,})\b", value.lower()))
    )
    yield from (f"{found[2]} {found[1]}" for found in islice(pairs, 1))
    for name in texts[0] if texts else ():
        for each in texts:
            others = " ".join(value for other, value in each.items() if other != name).lower()
            if word := next(
                (word for word in re.findall(r"[A-Za-z]{4,}", each.get(name, "")) if word.lower() not in others), None
            ):
                yield word.swapcase()
                break
