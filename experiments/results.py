"""The outcome table, as plain data: what `--json` prints, and what every report is made from."""

import getpass
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from ..policies.catalog import Catalog
from ..policies.config import Config
from ..recordings.errors import UsageError, did_you_mean
from ..recordings.events import events, log_event
from ..recordings.store import Store
from .actions import actions_of, first_divergence
from .cells import Cell, Round, load_cells, rounds
from .definition import ACCEPTED, Experiment, Gates, Select
from .gates import check_gates
from .logged import logged_cells
from .summaries import by_task, mean, mean_of, rank, summarise, typical
from .tasks import is_selected

Result = dict[str, Any]


def divergence(store: Store, catalog: Catalog, before: str | None, after: str | None) -> dict[str, Any] | None:
    sessions = [store.find(name) for name in (before, after) if name]
    runs = [(session, calls) for session in sessions if session and (calls := store.calls(session))]
    return first_divergence(*(actions_of(catalog, run) for run in runs)) if len(runs) == 2 else None


def _flips(store: Store, catalog: Catalog, baseline: list[Cell], cells: list[Cell]) -> Iterator[dict[str, Any]]:
    before = by_task(baseline)
    for task, runs in by_task(cells).items():
        old, new = typical(before.get(task, [])), typical(runs)
        if old and new and rank(old.outcome) != rank(new.outcome):
            yield {
                "family": new.family,
                "task": new.task,
                "config": new.config,
                "from": old.outcome,
                "to": new.outcome,
                "regression": rank(new.outcome) > rank(old.outcome),
                "reasons": new.reasons,
                "sessions": [old.session, new.session],
                "first_divergence": None if new.steps else divergence(store, catalog, old.session, new.session),
            }


def _change(baseline: list[Cell], cells: list[Cell], quantity: str) -> float | None:
    """The mean difference, on the tasks that both have."""
    before = {task: mean_of(runs, quantity) for task, runs in by_task(baseline).items()}
    pairs = [(before.get(task), mean_of(runs, quantity)) for task, runs in by_task(cells).items()]
    return mean(new - old for old, new in pairs if old is not None and new is not None)


def _notes(cells: dict[str, list[Cell]]) -> Iterator[str]:
    if drafted := by_task(cell for own in cells.values() for cell in own if cell.verifiers == "drafted"):
        yield (
            f"{len(drafted)} task(s) had no verifier, and were judged by an unapproved draft: the writes that their "
            "recordings made. `elsewise verifiers` prints it, for you to approve."
        )
    for config, own in cells.items():
        if spared := sum(bool(cell.changes.get("faults")) and not cell.faults_fired for cell in own):
            yield f"In {spared} run(s) of {config}, no fault struck: the agent never made the call."


def _natural(text: str) -> list[Any]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def outcome_table(store: Store, config: Config, cells: list[Cell], order: list[str], gates: Gates) -> Result:
    """The first configuration in `order` is the baseline."""
    cells = sorted((cell for cell in cells if cell.outcome), key=lambda cell: list(map(_natural, cell.key)))
    grouped = {name: own for name in order if (own := [cell for cell in cells if cell.config == name])}
    baseline = next(iter(order), "")
    before, catalog = grouped.get(baseline, []), Catalog(config)
    flips = [flip for name, own in grouped.items() if name != baseline for flip in _flips(store, catalog, before, own)]
    checked = list(check_gates(gates, grouped, baseline, flips))
    return {
        "baseline": baseline,
        "configs": [
            summarise(name, own)
            | {
                f"{each}_change": None if name == baseline else _change(before, own, each)
                for each in ("cost", "latency")
            }
            for name, own in grouped.items()
        ],
        "table": [
            {"family": family, "task": task, "config": name, "outcomes": [cell.outcome for cell in runs]}
            | {each: mean_of(runs, each) for each in ("cost", "latency")}
            for (family, task), every in by_task(cells).items()
            for name in grouped
            if (runs := [cell for cell in every if cell.config == name])
        ],
        "flips": sorted(flips, key=lambda flip: not flip["regression"]),
        "gates": checked,
        "passed": all(gate["passed"] for gate in checked),
        "notes": list(_notes(grouped)),
        "runs": [asdict(cell) for cell in cells if cell.config in grouped],
    }


def round_cells(store: Store, current: Round) -> tuple[list[Cell], list[str]]:
    """With the configurations' order. A result that was accepted before this round began is its baseline."""
    cells, order = load_cells(store, current.id), current.definition["order"]
    earlier = [
        event.details for event in events(store, "baseline", current.name) if event.details["round"] < current.id
    ]
    if not earlier:
        return cells, order
    kept = [cell for cell in load_cells(store, earlier[-1]["round"]) if cell.config == earlier[-1]["config"]]
    return [*cells, *(replace(cell, config=ACCEPTED) for cell in kept)], [*[ACCEPTED] * bool(kept), *order]


def round_result(store: Store, config: Config, current: Round) -> Result:
    table = outcome_table(store, config, *round_cells(store, current), Gates(**current.definition.get("gates", {})))
    facts = {
        "experiment": current.name,
        "round": current.id,
        "complete": current.ended is not None,
        "spent": current.spent,
    }
    notes = [*current.definition["notes"], *table["notes"]]
    if current.ended is None:
        notes.append("The experiment is unfinished. Run it again to go on, with a higher max_cost if that stopped it.")
    return facts | table | {"notes": notes, "passed": table["passed"] and current.ended is not None}


def accept(store: Store, current: Round, config: str) -> None:
    configs = {cell.config for cell in load_cells(store, current.id)}
    if config not in configs:
        raise UsageError(f"{current.name!r} has no runs of a configuration {config!r}.{did_you_mean(config, configs)}")
    log_event(store, "baseline", current.name, {"round": current.id, "config": config, "by": getpass.getuser()})


async def store_result(
    store: Store, config: Config, select: Select, environ: Mapping[str, str], verifiers: Experiment | None
) -> Result:
    """The logged runs, beside the latest round of each experiment. With `verifiers`, the logged runs alone."""
    sessions = [each for each in store.sessions() if each.recording is None and is_selected(select, each)]
    sessions = [each for each in sessions if each.mode != "shadow" or each.outcome is not None]
    cells = await logged_cells(store, config, sessions, environ, verifiers)
    latest = {} if verifiers else {each.name: each for each in rounds(store)}
    if latest:  # a recording that nobody judged is an experiment's snapshot, and no result of its own
        judged = {cell.config for cell in cells if cell.passed is not None}
        cells = [cell for cell in cells if cell.config in judged]
    order, is_mixed = list(dict.fromkeys(cell.config for cell in cells)), len(latest) + bool(cells) > 1
    for current in latest.values():
        prefix = f"{current.name}/" * is_mixed
        chosen = (cell for cell in load_cells(store, current.id) if not select.family or cell.family in select.family)
        cells += [replace(cell, config=prefix + cell.config) for cell in chosen]
        order += [prefix + name for name in current.definition["order"]]
    facts = {"experiment": None, "round": None, "complete": True, "spent": None}
    return facts | outcome_table(store, config, cells, order, Gates())
