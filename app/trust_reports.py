"""Comparisons, the trust map, predictions and estimates, as reports."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from .documents import Section
from .terminal import counted, dollars, percent

View = dict[str, Any]
_MOST_SLICES = 6
_MOST_TASKS = 20


def ranged(estimate: View | None, form: str = ".1%") -> str:
    if not estimate or estimate["value"] is None:
        return "-"
    interval = "no interval" if estimate["low"] is None else f"{estimate['low']:{form}} to {estimate['high']:{form}}"
    return f"{estimate['value']:{form}} ({interval})"


def _comparison_lines(each: View) -> Iterator[str]:
    verdict = (
        each["verdict"] + f", within {each['margin']:.1%}" if each["verdict"] == "good enough" else each["verdict"]
    )
    yield (
        f"{each['config']}: {verdict}"
        + "; found under emulation, and unconfirmed by a sandbox or shadow run" * each["unconfirmed"]
    )
    if needed := each["tasks_needed"]:
        yield f"  It would take about {needed['paired']} tasks run under both, or {needed['unpaired']} unpaired."
    if (bounds := each["bounds"])["worst"] != bounds["best"]:
        yield f"  Undetermined runs could put the difference at {bounds['worst']:+.1%} to {bounds['best']:+.1%}."
    if saving := each["saving"]:
        repaid = (
            f", which repays the experiment in {saving['runs_to_repay']:.0f} runs" if saving["runs_to_repay"] else ""
        )
        yield f"  It saves {dollars(saving['per_run'])} a run{repaid}."
    yield from (f"  {text}" for text in each["statements"])


def comparison_section(result: View) -> Section:
    if all(each["tasks"] < 2 for each in result["comparisons"]):
        return Section(
            "",
            (),
            ["Not enough evidence: one task, or none in common, cannot show how others go."]
            * bool(result["comparisons"]),
        )
    rows = [
        (
            each["config"],
            each["tasks"],
            ranged(each["success"], "+.1%"),
            ranged(each["cost"], "+.4f"),
            ranged(each["latency"], "+.2f"),
            f"{each['p_corrected']:.3g}",
        )
        for each in result["comparisons"]
    ]
    header = ("configuration", "tasks", "success", "cost, $", "latency, s", "corrected p")
    return Section(
        f"Against {result['baseline']}",
        [header, *rows],
        [line for each in result["comparisons"] for line in _comparison_lines(each)],
    )


def reliability_section(result: View) -> Section:
    configs = [each for each in result["configs"] if each["tasks"] > 1 or len(each["pass_k"]) > 1]
    rows = [
        (
            each["config"],
            ranged(each["success"]),
            ", ".join(f"{p:.3f}" for p in each["pass_k"][:8]),
            "-" if each["repeat_agreement"] is None else f"{each['repeat_agreement']:.3f}",
        )
        for each in configs
    ]
    lines = [
        f"{each['config']} has unequal trials: pass^k rests on {', '.join(map(str, each['pass_k_tasks'][:8]))} tasks."
        for each in configs
        if len(set(each["pass_k_tasks"])) > 1
    ]
    return Section(
        "Reliability", [("configuration", "success, by task", "pass^1, pass^2, ...", "repeat agreement"), *rows], lines
    )


def slice_section(result: View, *, full: bool) -> Section:
    rows = [
        (
            each["config"],
            f"{each['by']}: {each['value']}",
            each["tasks"],
            ranged(each["success"]),
            ranged(each["difference"], "+.1%"),
        )
        for each in result["slices"][: None if full else _MOST_SLICES]
    ]
    return Section(
        "Slices, the worst first, and uncorrected",
        [("configuration", "slice", "tasks", "success", "difference"), *rows],
    )


def relation_lines(relations: list[View]) -> Iterator[str]:
    for each in relations:
        counts = f"held in {each['held']}, broken in {len(each['violations'])}, untested in {each['untested']}"
        yield (
            f"{each['config']}: {each['relation'].replace('_', ' ')}: {counts}"
            + f". The control: {each['control']}" * bool(each["control"])
        )
        yield from (f"  {broken['session']}: {broken['reason']}" for broken in each["violations"][:5])


def statement_section(result: View) -> Section:
    stated = result["statement"]
    versions = [
        f"Elsewise {stated['versions']['elsewise']}",
        *stated["versions"]["models"],
        *(f"commit {each[:10]}{each[40:]}" for each in stated["versions"]["commits"][:5]),
    ]
    marks = dict.fromkeys(
        "{family} in {mode} mode is {verdict}".format_map(mark) for each in result["configs"] for mark in each["trust"]
    )
    lines = [f"Trust: {'; '.join(marks)}."] * bool(marks)
    lines += [
        f"Confound, in {counted(each['runs'], 'run')} of {each['config']}: {each['drift']}."
        for each in result["confounds"][:_MOST_TASKS]
    ]
    lines += [
        f"Versions: {', '.join(versions)}.",
        f"Judged by: {', '.join(stated['judges']) or 'comparison with the recording'}.",
    ]
    return Section("How far this goes", (), [*lines, *stated["exclusions"], *stated["limits"]])


def _disagreement_lines(cell: View, *, full: bool) -> Iterator[str]:
    yield from (f"{count} lacked {what}" for what, count in cell["lacked"].items())
    for each in cell["disagreements"][: None if full else _MOST_TASKS]:
        yield "{session} is {outcome}, and {real_session} is {real_outcome}".format_map(each)
        if began := each["began"]:
            yield f"  it began at call {began['after_call'] or began['before_call']}: {began['after']}"
            yield f"  where the real run has: {began['before']}"
    if not full and len(cell["disagreements"]) > _MOST_TASKS:
        yield f"And {len(cell['disagreements']) - _MOST_TASKS} more; --full lists them."


def trust_sections(view: View, *, full: bool) -> list[Section]:
    header = (
        "family",
        "mode",
        "verdict",
        "tasks",
        "pairs",
        "agreement",
        "kappa",
        "undetermined",
        "noise floor",
        "backtest",
    )
    rows = [
        (
            *(each[key] for key in header[:5]),
            ranged(each["agreement"]),
            "-" if each["kappa"] is None else f"{each['kappa']:.2f}",
            percent(each["undetermined"]),
            percent(each["noise_floor"]),
            percent(each["backtest"] and each["backtest"]["value"]),
        )
        for each in view["cells"]
    ]
    lines = [
        "{family}, {mode}: {reason}.".format_map(each)
        + f" {counted(each['self_replays'], 'run')} only retraced a recording, and earned no trust."
        * bool(each["self_replays"])
        for each in view["cells"]
        if each["pairs"] or each["self_replays"] or each["undetermined"]
    ]
    floors = {
        each["family"]: each["real_noise_floor"] for each in view["cells"] if each["real_noise_floor"] is not None
    }
    lines += [f"{family}: two real runs of one task agree {floor:.1%} of the time." for family, floor in floors.items()]
    if not any(each["pairs"] for each in view["cells"]):
        lines.append(
            "To measure a cell, run an experiment under a configuration that also has real runs with outcomes."
        )
    thresholds = [
        f"{'Changed to' if at else 'Threshold'} {each['threshold']:.0%} on "
        f"{datetime.fromtimestamp(each['at']):%Y-%m-%d %H:%M}, with {counted(each['runs_before'], 'run')} already made."
        for at, each in enumerate(view["thresholds"])
    ]
    return [
        Section("", [header, *rows], lines),
        *(
            Section("Disagreements: {family}, {mode}".format_map(each), (), list(_disagreement_lines(each, full=full)))
            for each in view["cells"]
        ),
        Section(
            "",
            (),
            thresholds or [f"No threshold is registered yet. The first experiment registers {view['threshold']:.0%}."],
        ),
    ]


def prediction_sections(view: View) -> list[Section]:
    if not view["has_history"]:
        return [Section("", (), [view["summary"]])]
    flips = [
        (
            each["task"],
            "pass -> fail" if each["passes_now"] else "fail -> pass",
            percent(each["flip_chance"]),
            each["basis"],
        )
        for each in view["likely_flips"]
    ]
    changes = [
        f"{name} {'unknown' if view[f'{name}_change'] is None else form.format(view[f'{name}_change'])}"
        for name, form in (("cost", "{:+.4f} $"), ("latency", "{:+.2f} s"))
    ]
    record = "right in {hits} of {predictions} past cases, and {flips_foreseen} of {flips} flips".format_map(
        view["track_record"]
    )
    confidence = (
        "unmeasured: it has never had to predict a past experiment"
        if view["confidence"] is None
        else f"{view['confidence']:.0%}, {record}"
    )
    lines = [
        f"Expected flips: {view['expected_flips']:.1f}. For a run: {', '.join(changes)}.",
        f"Confidence: {confidence}.",
    ]
    return [Section(view["summary"], [("task", "likely flip", "chance", "from"), *flips[:_MOST_TASKS]], lines)]


def estimate_sections(view: View) -> list[Section]:
    sections = []
    for each in view.get("configs", [view]):
        rows = [
            (name, ranged(each[key], ".5g"))
            for name, key in (("IPS", "ips"), ("self-normalised", "snips"), ("doubly robust", "dr"))
        ]
        rows += (
            [(f"replayed ({', '.join(each['replay']['modes'])})", ranged(each["replay"], ".5g"))]
            if each.get("replay")
            else []
        )
        size = "{decisions} decisions; effective sample size {effective_sample_size:.0f}".format_map(each)
        size += f"; largest weight {each['largest_weight']:.4g}."
        sections.append(
            Section(each.get("config", ""), [("estimate", "value (95% interval)"), *rows], [size, *each["warnings"]])
        )
    return [*sections, Section("", (), view["warnings"] if "configs" in view else [])]
