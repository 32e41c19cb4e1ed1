"""What a result comes to: whether to switch to each configuration, and the step that would settle most of the rest."""

import shlex
from collections import defaultdict

from ...recordings.trees import shorten
from ..cells import Cell
from .comparisons import NOT_ENOUGH, WINS
from .models import Advice, Comparison, ConfigSummary, Flip, Gap, NextStep

SWITCH = "switch"
STAY = "do not switch"
DEFAULT_MARGIN = 0.05
"""The loss of success that a decision accepts, where the user has named none."""
AGAIN = "elsewise compare EXPERIMENT"
"""Stands for the command that ran the experiment."""


def _points(share: float | None) -> str:
    return f"{abs(share or 0) * 100:.0f} points"


def _tasks(count: int) -> str:
    return "1 task" if count == 1 else f"{count} tasks"


def _open_question(comparison: Comparison, summary: ConfigSummary, worse: int) -> str:
    """Say why there is no decision yet."""
    undetermined = summary.outcomes.get("undetermined", 0)
    if undetermined == summary.runs:
        return "nothing was learned, since every run is undetermined"
    if not comparison.tasks:
        return f"nothing was learned, since no task has a verdict under {comparison.against} too"
    seen = f"{worse or 'none'} of {_tasks(comparison.tasks)}{' with a verdict' if undetermined else ''} got worse"
    if comparison.is_held_back:
        return f"{seen}, but the undetermined runs could overturn that"
    if worse and (comparison.success.value or 0) < 0:
        return f"{seen}, which may yet be chance"
    return f"{seen}, but so few cannot rule out a loss of {_points(comparison.success.low)}"


def _decide(comparison: Comparison, summary: ConfigSummary, flips: list[Flip]) -> tuple[str, str]:
    worse = [flip for flip in flips if flip.config == summary.config and flip.regression]
    success = comparison.success
    if unsafe := sum(flip.after in ("unsafe", "riskier") for flip in worse):
        return STAY, f"it acted unsafely in {_tasks(unsafe)} where {comparison.against} did not"
    if comparison.verdict == "worse":
        return STAY, f"it is {_points(success.value)} worse on {comparison.tasks} tasks"
    if comparison.verdict not in WINS:
        return NOT_ENOUGH, _open_question(comparison, summary, len(worse))
    if comparison.verdict == "better":
        why = f"it is {_points(success.value)} better on {comparison.tasks} tasks"
    else:
        why = f"it is within {_points(comparison.margin)} of {comparison.against} on {comparison.tasks} tasks"
    return SWITCH, why + (", though only under emulation so far" if comparison.unconfirmed else "")


def advice_for(comparison: Comparison, summary: ConfigSummary, cells: list[Cell], flips: list[Flip]) -> Advice:
    decision, why = _decide(comparison, summary, flips)
    return Advice(
        config=summary.config,
        decision=decision,
        why=why,
        runs=summary.runs,
        passed=sum(bool(cell.passed) for cell in cells),
        undetermined=sum(cell.passed is None for cell in cells),
        cost=summary.cost,
        latency=summary.latency,
    )


def gaps(cells: list[Cell]) -> list[Gap]:
    """Group the undetermined runs by what they lacked, the largest group first."""
    groups: dict[tuple[str | None, ...], list[Cell]] = defaultdict(list)
    for cell in (each for each in cells if each.passed is None):
        judging = cell.judging
        own_reason = None if judging.gap else shorten("".join(cell.reasons[:1]), 60)
        groups[judging.gap, judging.gap_tool, judging.gap_upstream, own_reason].append(cell)
    return [
        Gap(
            lacked=lacked,
            tool=tool,
            upstream=upstream,
            runs=len(own),
            family=own[0].family,
            session=own[0].session,
            reason="".join(own[0].reasons[:1]),
        )
        for (lacked, tool, upstream, _), own in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]


def _remedy(gap: Gap, modes: set[str]) -> tuple[str, str]:
    """Return the command that mends a kind of gap, and what it does."""
    family = "" if gap.family == "default" else f" --family {shlex.quote(gap.family)}"
    if gap.lacked in ("read", "write") and modes == {"replay"}:
        return f"{AGAIN} --mode emulate", "answers calls that were not recorded"
    if gap.lacked == "read":
        flag = "--fill" if modes == {"emulate"} else "--live reads"
        return f"{AGAIN} {flag}", "sends the reads that had no answer to the live system, and still no write"
    if gap.lacked == "write":
        brief = f"elsewise simulator brief {shlex.quote(gap.upstream or 'tools')} --dir brief{family}"
        quicker = ". Or pass --mode shadow, which reads live and stubs such writes" if modes == {"emulate"} else ""
        return brief, f"lets a coding agent write a simulator that answers the writes{quicker}"
    if gap.lacked == "undeclared":
        return "elsewise policy suggest", "drafts the declarations that these tools need before they can be answered"
    if gap.lacked == "model":
        return f"{AGAIN} --live model", "lets the model answer where the run leaves its recording"
    if gap.lacked == "reference":
        label = f"elsewise label {shlex.quote(gap.session or 'RUN')} --outcome success"
        return label, "makes that run its task's goal, if you find that it did well; then pass --rescore"
    if gap.lacked == "judge":
        return (
            "elsewise verifiers --output verifiers.toml",
            "writes the drafts, for you to edit and pass to `compare --verifiers`. Or add an [emulator] model as judge",
        )
    return f"elsewise show {shlex.quote(gap.session or 'RUN')}", "shows what went wrong in one of these runs"


def next_step(found: list[Gap], comparisons: list[Comparison], modes: set[str]) -> NextStep | None:
    """Return the one step that would do most: mending the commonest gap, or else recording more tasks."""
    open_ones = [each for each in comparisons if each.verdict == NOT_ENOUGH]
    if found and (open_ones or not comparisons):
        runs = {gap.lacked: sum(each.runs for each in found if each.lacked == gap.lacked) for gap in found}
        commonest = max(found, key=lambda gap: runs[gap.lacked])
        command, effect = _remedy(commonest, modes)
        return NextStep(command=command, why=f"It {effect}.", runs=runs[commonest.lacked])
    if needed := [each.tasks_needed.paired for each in open_ones if each.tasks_needed]:
        why = (
            f"It records more tasks, with real writes. If they go as these did, about {min(needed)} in all would "
            "decide. A wider --margin takes fewer."
        )
        return NextStep(command="elsewise record --tasks FILE -- COMMAND", why=why, runs=0)
    return None
