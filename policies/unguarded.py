"""Tools that an agent runs in its own process, where no proxy can stop them.

A replayed model reply would make such a tool run again, so outside record mode the reply is withheld.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ..recordings.calls import Call
from ..recordings.conversations import completion_of
from .catalog import Catalog
from .toml_text import literal_glob, toml_path

Sighting = tuple[str, str, str]
"""How one of a model's tools was seen to run: its name, the door, and the effect of what crossed."""


def sightings(calls: Iterable[Call]) -> set[Sighting]:
    return {(call.asked_as, call.door, "write" if call.changes_state else "read") for call in calls if call.asked_as}


def asked_names(calls: Iterable[Call]) -> set[str]:
    return {ask.name for call in calls if call.source != "rejected" for ask in completion_of(call).asks}


@dataclass(frozen=True)
class Guard:
    catalog: Catalog
    allowed: tuple[str, ...] = ()
    seen: frozenset[Sighting] = frozenset()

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
        if name in config.tools and config.tools[name].match:
            return True
        ways = {(door, effect) for seen_name, door, effect in self.seen if seen_name == name}
        if not ways or any(door == "in-process" for door, _ in ways):
            return False
        # A declared write of which only reads were seen does its writing somewhere else.
        return not operation.declared or any(door == "name" or effect == "write" for door, effect in ways)


def lines_to_add(names: list[str]) -> str:
    tables = "\n".join(f"[{toml_path('tools', literal_glob(name))}]\nallow_in_process = true" for name in names)
    flags = " ".join(f"--allow-in-process {literal_glob(name)}" for name in names[:3]) + " ..." * (len(names) > 3)
    return (
        f"If it is safe for the agent to run {'it' if len(names) == 1 else 'them'} again, add to the configuration:\n\n"
        f"{tables}\n\n"
        f'or pass {flags}. Better, where true: effect = "read" for a tool that changes nothing, or '
        'via = "UPSTREAM" for one whose every effect goes through that upstream.'
    )
