"""A backtest, as plain data and as text."""

from collections.abc import Iterator
from typing import Any

from ...experiments.models import Estimate
from ...experiments.trust.backtest import Backtest, Mistake, SourceScore
from ...experiments.trust.scores import backtest_scores
from ...recordings.matching.differences import Difference
from ...recordings.store.search import call_number
from ...recordings.store.store import Store
from ..terminal import counted, dollars, ranged, table

View = dict[str, Any]

_MOST_FIELDS = 5


def score_view(score: SourceScore) -> View:
    return vars(score) | {"accuracy": score.accuracy, "interval": score.interval}


def _difference_view(difference: Difference) -> View:
    real, answered = difference.excerpts()
    return {"field": difference.field, "real": real, "answered": answered}


def mistake_view(mistake: Mistake, store: Store) -> View:
    return {
        "session": mistake.session,
        "call": call_number(store, mistake.call),
        "tool": mistake.tool,
        "source": mistake.source,
        "differences": [_difference_view(difference) for difference in mistake.differences],
    }


def backtest_view(result: Backtest, store: Store) -> View:
    return {
        **backtest_scores(result.family, result.counts).as_json(),
        "sessions": result.sessions,
        "mistakes": [mistake_view(each, store) for each in result.mistakes],
        "undeclared": sorted(result.undeclared),
        "left_earlier_scores": result.left_earlier_scores,
        "cost": result.cost,
    }


def _row(name: str, source: str, score: View) -> tuple[Any, ...]:
    interval = score["interval"]
    accuracy = ranged(Estimate(value=score["accuracy"], low=interval[0], high=interval[1])) if interval else "-"
    return name, source, score["right"], score["wrong"], score["refused"], accuracy


def _backtest_rows(view: View) -> Iterator[tuple[Any, ...]]:
    yield "TOOL", "SOURCE", "RIGHT", "WRONG", "REFUSED", "ACCURACY (95% INTERVAL)"
    for tool in [*view["tools"], view | {"tool": "all tools"}]:
        yield _row(tool["tool"], "any", tool)
        yield from (_row("", each["source"], each) for each in tool["sources"] if each["interval"])


def difference_lines(differences: list[View]) -> list[str]:
    """Return the first few fields in which an answer was wrong, each with the real value and the answered one."""
    lines = []
    for each in differences[:_MOST_FIELDS]:
        lines += [f"  {each['field']}", f"    real:     {each['real']}", f"    answered: {each['answered']}"]
    if len(differences) > _MOST_FIELDS:
        lines.append(f"  and {counted(len(differences) - _MOST_FIELDS, 'more field')}")
    return lines


def backtest_text(view: View) -> str:
    calls = view["right"] + view["wrong"] + view["refused"]
    lines = [
        f"{counted(calls, 'call')} of {counted(view['sessions'], 'session')}, each answered from other sessions.",
        "",
    ]
    lines += [table(list(_backtest_rows(view))), ""]
    for mistake in view["mistakes"]:
        lines.append(f"Wrong: {mistake['session']}, call {mistake['call']}, {mistake['tool']} ({mistake['source']})")
        lines += difference_lines(mistake["differences"]) or ["  Its task is sealed, so the values are not shown."]
    if contradicting := {each["session"] for each in view["mistakes"] if each["source"] == "simulated"}:
        lines.append(
            f"A simulator is contradicted by {counted(len(contradicting), 'recording')}. "
            "`elsewise simulator check UPSTREAM` helps to mend it."
        )
    if view["undeclared"]:
        lines.append(f"Not declared, so taken as writes and never emulated in a run: {', '.join(view['undeclared'])}.")
    if view["cost"] != 0:
        lines.append(f"The model's cost: {dollars(view['cost'])}.")
    lines.append("Later answers from these sources carry these accuracies.")
    if view["left_earlier_scores"]:
        lines.append("Where an earlier backtest measured more calls, its accuracy stays.")
    return "\n".join(lines)
