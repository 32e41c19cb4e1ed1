"""A simulator's check, and the writing of one, as plain data and as text."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from ...emulator.simulators.translation import function_name
from ...experiments.simulators.checking import SimulatorCheck
from ...experiments.simulators.writing import Writing
from ...experiments.trust.backtest import Passed
from ...recordings.store.store import Store
from ...recordings.trees import scalar_text, shorten
from ..terminal import counted, dollars, one_line, table
from .emulation import difference_lines, mistake_view, score_view

View = dict[str, Any]

_REASONS_PER_TOOL = 3
_MOST_LISTED = 10


def _reasons(passed: Passed) -> list[View]:
    commonest = sorted(passed.items(), key=lambda each: (each[0][0], -len(each[1])))
    return [{"tool": tool, "reason": why, "calls": len(calls), "example": calls[0]} for (tool, why), calls in commonest]


def check_view(check: SimulatorCheck, store: Store) -> View:
    sealed = None
    if check.sealed:
        sealed = {
            "sessions": check.sealed.sessions,
            "crashes": sum(map(len, check.sealed.crashes.values())),
            "looks": check.looks,
        }
        sealed |= score_view(check.sealed.total)
    return {
        "file": str(check.file),
        "digest": check.digest,
        "passed": check.has_passed,
        "problem": check.problem,
        "sessions": check.open.sessions,
        **score_view(check.open.total),
        "tools": [{"tool": tool} | score_view(score) for tool, score in sorted(check.open.tools.items())],
        "mistakes": [mistake_view(each, store) | {"arguments": each.arguments} for each in check.open.mistakes],
        "crashes": _reasons(check.open.crashes),
        "declined": _reasons(check.open.declined),
        "lacking": check.lacking,
        "untested": check.untested,
        "unused": check.unused,
        "pasted": [each._asdict() for each in check.pasted],
        "probes": check.probes,
        "contradicting": check.contradicting,
        "sealed": sealed,
    }


def _counts(score: View) -> str:
    return f"{score['right']} right, {score['wrong']} wrong, {score['refused']} unanswered"


def _failures(calls: int) -> str:
    return f" Its code failed in {counted(calls, 'call')}." if calls else ""


def _unanswered(group: View) -> str:
    example = shorten(scalar_text(group["example"]), 80)
    return f"{group['tool']}, in {counted(group['calls'], 'call')} such as {example}: {one_line(group['reason'])}"


def _findings(view: View) -> Iterator[str]:
    for each in view["mistakes"]:
        arguments = shorten(scalar_text(each["arguments"]), 200)
        yield f"Wrong: {each['session']}, call {each['call']}, {each['tool']} {arguments}"
        yield from difference_lines(each["differences"])
    yield from (f"Failed: {_unanswered(each)}" for each in view["crashes"])
    for _, same_tool in groupby(view["declined"], key=lambda each: each["tool"]):
        own = (
            each for each in islice(same_tool, _REASONS_PER_TOOL) if function_name(each["tool"]) not in view["lacking"]
        )
        yield from (f"Declined: {_unanswered(each)}" for each in own)
    for each in view["pasted"]:
        yield f"Pasted: line {each['line']} has the recorded value {shorten(each['value'], 60)!r}. Get it from `state`."
    if view["lacking"]:
        yield f"The file has no function for: {', '.join(view['lacking'])}."
    if view["unused"]:
        yield f"No tool has the name of: {', '.join(view['unused'])}. Begin a helper's name with an underscore."
    if not view["right"] + view["wrong"]:
        yield "It answers no call of an open task."
    if view["untested"]:
        yield f"No real call tests: {', '.join(view['untested'])}. Record a task that uses them, or read their code."
    if view["probes"]:
        yield f"It asks for {counted(len(view['probes']), 'read')}, which the next recording or --fill makes:"
        yield from (f"  {each['tool']} {shorten(scalar_text(each['arguments']), 200)}" for each in view["probes"])


def _sealed_text(sealed: View | None) -> str:
    if sealed is None:
        return "No sealed task was run, so this shows only that the code fits the calls that its author could see."
    interval = sealed["interval"]
    accuracy = f" Its accuracy is {interval[0]:.1%} to {interval[1]:.1%} (95% interval)." if interval else ""
    return (
        f"Sealed tasks: {_counts(sealed)}.{accuracy}{_failures(sealed['crashes'])} A sealed score has now been shown "
        f"{counted(sealed['looks'], 'time')}, and each change made because of one weakens it."
    )


def check_text(view: View) -> str:
    if view["problem"] and not view["tools"]:
        return f"The simulator cannot be loaded. {view['problem']}"
    rows = [(each["tool"], each["right"], each["wrong"], each["refused"]) for each in view["tools"]]
    lines = [table([("TOOL", "RIGHT", "WRONG", "UNANSWERED"), *rows]), "", *_findings(view)]
    lines += [f"Failed: {view['problem']}"] if view["problem"] else []
    if view["contradicting"]:
        names = ", ".join(view["contradicting"][:_MOST_LISTED])
        lines.append(f"This code has not changed since its last check, and is contradicted by: {names}.")
    lines += ["", f"Open tasks: {_counts(view)}.{_failures(sum(each['calls'] for each in view['crashes']))}"]
    return "\n".join([*lines, _sealed_text(view["sealed"])])


def writing_view(writing: Writing, store: Store) -> View:
    return vars(writing) | {"file": str(writing.file), "check": writing.check and check_view(writing.check, store)}


def writing_text(view: View) -> str:
    lines = [f"Left out {function}: {one_line(reason)}." for function, reason in view["left_out"].items()]
    if view["stopped"]:
        lines.append(f"It stopped early: {view['stopped']}. The same command goes on from here.")
    if view["kept"]:
        lines.append(f"Added to {view['file']}: {', '.join(view['kept'])}. Read the file before you rely on it.")
        lines += [f"Open tasks: {_counts(view['check'])}.", _sealed_text(view["check"]["sealed"])]
    else:
        lines.append(f"No function was added, so {view['file']} is as it was.")
    return "\n".join([*lines, f"The model's cost: {dollars(view['cost'])}."])
