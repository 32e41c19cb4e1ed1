"""A session's one outcome, and how it came to have it."""

from typing import Any

from ...recordings.calls import Session
from ...recordings.outcomes import read_outcome
from ...recordings.store.events import events
from ...recordings.store.outcomes import rounds
from ...recordings.store.store import Store
from ..cells import cells_of_session
from ..models import ResultModel
from .rulings import is_reversed, ruling_on


class OutcomeEntry(ResultModel):
    """One time that a session's outcome was given or changed."""

    kind: str
    """`logged`, `judged`, `labelled`, `settled`, `withdrawn`, `cleared`, `reversed` or `not reversed`."""
    outcome: Any = None
    at: float | None = None
    """When, in seconds since 1970."""
    by: str | None = None
    """The reviewer who settled it, or the experiment and configuration that judged it."""
    reasons: list[str] = []
    by_likeness: bool = False
    """Whether the verdict only says if the run did as its recording did."""


class OutcomeHistory(ResultModel):
    """A session's present outcome, with every verdict and label that led to it."""

    outcome: Any
    """One of the five outcomes, or a logged value that is none of them, or null."""
    overruled: str | None
    """The verdict of the verifiers, or of the log, if the outcome stands in its place."""
    can_be_cleared: bool
    """Whether the session has an outcome of its own, apart from any verdict."""
    reversed: bool
    """Whether what it did was undone later, which results count as a failure."""
    history: list[OutcomeEntry]
    """Oldest first."""


def _readable(outcome: Any) -> Any:
    return read_outcome(outcome) or outcome


def _label_entries(store: Store, session: Session) -> list[OutcomeEntry]:
    labels = events(store, "label", session.name)
    first = next((each.details for each in labels if "outcome" in each.details), {"was": session.outcome})
    entries = [OutcomeEntry(kind="logged", outcome=_readable(first["was"]))] if first.get("was") is not None else []
    for event in labels:
        label = event.details
        if "outcome" in label:
            by = label.get("settled_by") or label.get("withdraws")
            kind = "withdrawn" if label.get("withdraws") else "settled" if by else "labelled"
            kind = "cleared" if kind == "labelled" and label["outcome"] is None else kind
            entries.append(OutcomeEntry(kind=kind, outcome=_readable(label["outcome"]), at=event.at, by=by))
        if "reversed" in label:
            entries.append(OutcomeEntry(kind="reversed" if label["reversed"] else "not reversed", at=event.at))
    return entries


def present_outcome(store: Store, session: str, own: Any) -> tuple[Any, str | None]:
    """Return a session's own outcome or else its first cell's, and the verdict that was overruled, if one was."""
    if cells := [cell for _, cell in cells_of_session(store, session)]:
        overruled = next((cell for cell in cells if cell.is_overruled), None)
        if overruled:
            return overruled.outcome, overruled.verdict
        return cells[0].outcome if own is None else own, None
    ruling = ruling_on(store, session, None) if own is not None else None
    settlements = events(store, "settlement", session) if ruling and ruling.is_settlement else []
    logged = settlements[0].details["was"] if settlements else None
    return own, logged if logged != own else None


def outcome_history(store: Store, session: Session) -> OutcomeHistory:
    cells = [(number, cell) for number, cell in cells_of_session(store, session.name) if cell.outcome]
    known = {each.id: each for each in rounds(store)} if cells else {}
    entries = _label_entries(store, session) + [
        OutcomeEntry(
            kind="judged",
            outcome=cell.verdict,
            at=known[number].started,
            by=f"{known[number].name}, under {cell.config}",
            reasons=cell.judging.overruled_reasons if cell.judging.overruled else cell.reasons,
            by_likeness=cell.judging.by_likeness,
        )
        for number, cell in cells
    ]
    outcome, overruled = present_outcome(store, session.name, session.outcome)
    return OutcomeHistory(
        outcome=_readable(outcome),
        overruled=overruled,
        can_be_cleared=session.outcome is not None,
        reversed=is_reversed(store, session.name),
        history=sorted(entries, key=lambda each: each.at or 0),
    )
