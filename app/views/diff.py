"""Two sessions side by side, as a result."""

from collections.abc import Callable, Sequence
from functools import partial

from ...experiments.alignment import AlignedCalls
from ...experiments.cells import Cell, cells_of_session
from ...experiments.session_pairs import pair_sessions, swapped
from ...experiments.snapshots import Snapshot
from ...policies.catalog import Catalog
from ...proxy.runs.summary import describe
from ...recordings.calls import Call, Recorded, Session
from ...recordings.dialects import Completion
from ...recordings.idempotency import retries
from ...recordings.matching.differences import ABSENT, Difference
from ...recordings.outcomes import read_outcome
from ...recordings.store.store import Store
from ...recordings.trees import scalar_text, shorten
from . import effects
from .models import CallGist, DiffRow, FieldChange, RunEnding, SessionDiff
from .sessions import tool_exchange, totals_view, with_later_declarations


def _gist(
    catalog: Catalog, session: Session, retried: set[Call], completions: dict[Call, Completion], call: Call
) -> CallGist:
    if call.kind == "tool":
        arguments, result = tool_exchange(catalog, call)
        text = describe(call)
        sent = scalar_text(arguments) if arguments else ""
        got = "" if result is None else scalar_text(result)
    else:
        said = completions.get(call) or Completion()
        parts = list(
            filter(None, [said.text, *(f"asks for {ask.name} {ask.arguments_text}" for ask in said.tool_calls)])
        )
        text = shorten(" ".join(parts).strip(), 300)
        sent = ""
        got = scalar_text(call.reply.value) if call.reply and call.failed else "\n".join(parts)
    return CallGist(text=text, note=call.note, sent=sent, got=got, **effects.facts(session, call, retried))


def _gists_of(catalog: Catalog, run: Snapshot) -> Callable[[Call], CallGist]:
    completions = {step.call: step.completion for step in run.steps}
    return partial(_gist, catalog.knowing(run.session), run.session, retries(run.calls), completions)


def _change(difference: Difference) -> FieldChange:
    sides = [difference.before, difference.after]
    change = FieldChange.model_validate(difference.as_json())
    if "…" in change.before + change.after:
        change.whole = ["" if side is ABSENT else scalar_text(side) for side in sides]
    return change


def _row_view(row: AlignedCalls, gists: Sequence[Callable[[Call], CallGist]]) -> DiffRow:
    sides = [move and move.call for move in (row.a, row.b)]
    call = next(filter(None, reversed(sides)))
    return DiffRow(
        a=row.a and row.a.number,
        b=row.b and row.b.number,
        call="model" if call.kind == "model" else call.label,
        change=row.change,
        sources=[side and side.source for side in sides],
        sides=[side and gist(side) for side, gist in zip(sides, gists, strict=True)],
        differences=list(map(_change, row.in_request + row.in_reply)),
    )


def _latest_cell(store: Store | None, session: Session) -> Cell | None:
    cells = cells_of_session(store, session.name) if store and session.id else []
    return cells[-1][1] if cells else None


def _ending(session: Session, cell: Cell | None) -> RunEnding:
    own = None if cell and cell.is_overruled else read_outcome(session.outcome)
    outcome = own or (cell and cell.outcome)
    return RunEnding(outcome=outcome, reasons=cell.reasons if cell and cell.outcome == outcome else [])


def diff_view(catalog: Catalog, a: Recorded, b: Recorded, store: Store | None, limit: int | None = None) -> SessionDiff:
    """Align two sessions. The store knows what an experiment changed for a run, and how it judged it.

    With a `limit`, the rows begin where the runs part.
    """
    a, b = with_later_declarations(catalog, a), with_later_declarations(catalog, b)
    first, second = Snapshot(*a), Snapshot(*b)
    pair = pair_sessions(catalog, first, second)
    cells = [_latest_cell(store, session) for session, _ in (a, b)]
    changes = [cell.execution.changes if cell else {} for cell in cells]
    before, after = totals_view(catalog, a), totals_view(catalog, b)
    gists = [_gists_of(catalog, first), _gists_of(catalog, second)]
    parting = pair.parting_place
    offset = parting if limit and parting else 0
    return SessionDiff(
        a=before,
        b=after,
        swapped=list(map(_change, swapped(catalog, first, second, changes))),
        outcomes=[_ending(a[0], cells[0]), _ending(b[0], cells[1])],
        first_divergence=pair.first and _row_view(pair.first, gists),
        divergence=pair.divergence,
        cost_change=None if before.cost is None or after.cost is None else after.cost - before.cost,
        latency_change=round(after.latency - before.latency, 4),
        calls=[_row_view(row, gists) for row in pair.rows[offset:][:limit]],
        offset=offset,
        row_count=len(pair.rows),
        parting_row=parting,
        agree_until_then=all(row.change == "same" for row in pair.rows[:parting]),
    )
