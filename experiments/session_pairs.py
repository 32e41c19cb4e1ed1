"""Two whole sessions side by side: their actions aligned, their other calls around those, and what was swapped."""

from dataclasses import dataclass
from typing import Any

from ..policies.catalog import Catalog
from ..recordings.http.mcp import message_of
from ..recordings.http.messages import TRANSCRIPT
from ..recordings.matching.differences import Difference, differences
from .actions import Divergence, actions_of, key_view, moves_of, parting, shared_names
from .alignment import AlignedCalls, Move, align, align_around
from .made_up import differ_in_time, masked
from .model_requests import ModelRequest, entry_of, model_requests, settings_of
from .snapshots import Snapshot

_SHOWN_IN_REQUESTS = ("model", "system", "extend_system", "sampling", "hide_tools")


@dataclass(frozen=True)
class SessionPair:
    """All the calls of two sessions, aligned."""

    rows: list[AlignedCalls]
    divergence: Divergence | None
    """Where their actions part, as a result names it."""

    @property
    def first(self) -> AlignedCalls | None:
        """The row of the divergence. Where the actions agree, it is the first row that differs."""
        if (parted := self.divergence) is None:
            return next((row for row in self.rows if row.change != "same"), None)
        if parted.after_call:
            return next(row for row in self.rows if row.b and row.b.number == parted.after_call)
        return next(row for row in self.rows if row.a and row.a.number == parted.before_call)

    @property
    def parting_place(self) -> int | None:
        """The place of the row at which the runs part, if they do.

        Where each run made a call that the other did not, the divergence has two rows, and this is the earlier.
        """
        first = self.first
        before_call = self.divergence and self.divergence.before_call
        places = (at for at, row in enumerate(self.rows) if row is first or (row.a and row.a.number == before_call))
        return next(places, None)


def _model_facts(asked: ModelRequest) -> list[dict[str, Any] | None]:
    """Return what a model call added to its conversation, alone and with its parameters, and what it got."""
    call, said = asked.step.call, asked.step.completion
    new = {"messages": asked.new_turns}
    sent = {"upstream": call.request.upstream, "path": call.request.path, "body": asked.parameters | new}
    if call.reply is None:
        return [{"body": new}, sent, None]
    # A model's reply has ids and counts that never repeat; what it said is what matters.
    body = said.turn.essence() if said.text or said.tool_calls else call.reply.value
    return [{"body": new}, sent, {"status": call.reply.status, "body": body}]


def _other_moves(catalog: Catalog, snapshot: Snapshot, actions: list[Move], names: dict[str, str]) -> list[Move]:
    """Return the calls that are no actions: those of models, and MCP's housekeeping."""
    catalog = catalog.knowing(snapshot.session)
    requests = model_requests(catalog, snapshot.steps)
    taken = {move.number for move in actions}
    moves = []
    for number, call in enumerate(snapshot.calls, 1):
        if number in taken:
            continue
        if asked := requests.get(call):
            group = "first turn" if asked.step is snapshot.steps[0] else "later turn"
            facts = _model_facts(asked)
        else:
            entry = entry_of(catalog, call)
            group = f"{call.request} {message_of(call.request).get('method')}"
            got = call.reply and {"status": call.reply.status, "body": entry.operation.plain_reply(call.reply).value}
            facts = [key_view(entry.key), key_view(entry.key), got]
        moves.append(Move(number, call, group, *masked(facts, names)))
    return moves


def pair_sessions(catalog: Catalog, a: Snapshot, b: Snapshot) -> SessionPair:
    before, after = (actions_of(catalog, (each.session, each.calls)) for each in (a, b))
    old_names, new_names = shared_names(before, after)
    old, new = moves_of(before, old_names), moves_of(after, new_names)
    rows = list(align(old, new))
    every = (
        sorted(moves + _other_moves(catalog, snapshot, moves, names), key=lambda move: move.number)
        for snapshot, moves, names in ((a, old, old_names), (b, new, new_names))
    )
    return SessionPair(list(align_around(rows, *every)), parting(rows, before, after))


def _setup(catalog: Catalog, snapshot: Snapshot, changes: dict[str, Any]) -> dict[str, Any]:
    """Return what a run was given. What its requests cannot show, such as a fault, is taken from its `changes`."""
    session = snapshot.session
    facts: dict[str, Any] = {
        "model": ", ".join(snapshot.models),
        "input": snapshot.input,
        "system": "\n".join(turn.text for turn in snapshot.opening if turn.role == "system"),
        "tools": {tool["function"]["name"]: tool["function"] for tool in snapshot.tools},
        "commit": session.setup.commit,
    }
    first = next(iter(snapshot.model_calls), None)
    if first and first.request.upstream != TRANSCRIPT:
        settings = settings_of(catalog.knowing(session), first, {turn.text for turn in snapshot.turns})
        facts |= {"provider": first.request.upstream, "parameters": settings | {"model": None}}
    return facts | {key: value for key, value in changes.items() if key not in _SHOWN_IN_REQUESTS}


def swapped(catalog: Catalog, a: Snapshot, b: Snapshot, changes: list[dict[str, Any]]) -> list[Difference]:
    """Say what two runs were given differently. `changes` has what each one's configuration changed."""
    before, after = _setup(catalog, a, changes[0]), _setup(catalog, b, changes[1])
    for name in ("provider", "parameters", "commit"):  # an import does not know these
        if not (before.get(name) and after.get(name)):
            before[name] = after[name] = None
    return [each for each in differences(before, after) if not differ_in_time(each.before, each.after)]
