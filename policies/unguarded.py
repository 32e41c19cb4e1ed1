"""Tools that an agent runs in its own process, where no proxy can stop them.

A replayed model reply would make such a tool run again, so outside record mode the reply is withheld.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from ..recordings.calls import Call
from ..recordings.conversations import completion_of
from .catalog import Catalog, names_within
from .toml_text import literal_glob, toml_path


class Sighting(NamedTuple):
    """How one of a model's tools was seen to be carried out."""

    name: str
    way: Literal["http write", "http read", "by name", "in the agent", "imported"]


def sightings(calls: Iterable[Call]) -> set[Sighting]:
    found = set()
    for call in calls:
        if call.asked_as and call.door == "http":
            found.add(Sighting(call.asked_as, "http write" if call.changes_state else "http read"))
        elif call.asked_as and call.door in ("name", "mcp"):
            found.add(Sighting(call.asked_as, "by name"))
        elif call.asked_as:
            found.add(Sighting(call.asked_as, "in the agent" if call.source == "live" else "imported"))
    return found


def asked_names(calls: Iterable[Call]) -> set[str]:
    """Only to warn early, so replies with no sign of a tool call are not read. Each is judged in full when served."""
    replied = ((call, call.reply.body) for call in calls if call.reply and call.source != "rejected")
    likely = (call for call, body in replied if b'"name"' in body or b"_call" in body or b'"bytes"' in body)
    return {ask.name for call in likely for ask in completion_of(call).asks}


@dataclass(frozen=True)
class Guard:
    catalog: Catalog
    allowed: tuple[str, ...] = ()
    seen: frozenset[Sighting] = frozenset()
    crossing: frozenset[str] = frozenset()
    """Tools that are decorated, or listed by an MCP server behind the proxy."""

    @property
    def allows_everything(self) -> bool:
        return "*" in (*self.allowed, *self.catalog.config.allow_in_process)

    def unguarded(self, names: Iterable[str]) -> list[str]:
        return sorted(name for name in set(names) if not self._is_safe(name))

    def _is_safe(self, name: str) -> bool:
        config = self.catalog.config
        if any(fnmatchcase(name, glob) for glob in (*self.allowed, *config.allow_in_process)):
            return True
        operation = self.catalog.named(name)
        tables = [config.tools[table] for table in operation.rules]
        if operation.effect != "write" or any(table.allow_in_process or table.via for table in tables):
            return True
        ways = {sighting.way for sighting in self.seen if sighting.name == name}
        if (name in config.tools and config.tools[name].match) or not self.crossing.isdisjoint(names_within(name)):
            return ways - {"imported"} != {"in the agent"}  # unless it was only ever seen to go round the proxy
        if not ways or ways & {"in the agent", "imported"}:
            return False
        # A declared write of which only reads were seen does its writing somewhere else.
        return not operation.declared or ways != {"http read"}

    def inferred(self) -> list[str]:
        """The tools that pass on evidence alone."""
        names = {sighting.name for sighting in self.seen}
        return sorted(set(replace(self, seen=frozenset()).unguarded(names)) - set(self.unguarded(names)))


def lines_to_add(names: list[str]) -> str:
    tables = "\n".join(f"[{toml_path('tools', literal_glob(name))}]\nallow_in_process = true" for name in names)
    flags = " ".join(f"--allow-in-process {literal_glob(name)}" for name in names[:3]) + " ..." * (len(names) > 3)
    return (
        f"If it is safe for the agent to run {'it' if len(names) == 1 else 'them'} again, add to the configuration:\n\n"
        f"{tables}\n\n"
        f'or pass {flags}. Better, where true: effect = "read" for a tool that changes nothing, or '
        'via = "UPSTREAM" for one whose every effect goes through that upstream. '
        "A tool that should call an upstream must take its address from that upstream's variable."
    )
