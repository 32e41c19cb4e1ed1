"""The conditions on a result that set the exit status."""

from collections.abc import Iterator
from typing import Any

from .cells import Cell
from .definition import Gates
from .summaries import by_task, mean, mean_of, rank


def _unknown_effects(cells: list[Cell], baseline: list[Cell]) -> float:
    """How many more than the baseline's, on the same tasks."""
    before = by_task(baseline)

    def usual(runs: list[Cell]) -> float:
        return mean(cell.measures.get("unknown_effects") for cell in runs) or 0

    return sum(usual(runs) - usual(before.get(task, [])) for task, runs in by_task(cells).items())


def check_gates(
    gates: Gates, cells: dict[str, list[Cell]], baseline: str, flips: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """The baseline is judged only where it is alone. What cannot be measured fails its gate."""
    for config, own in cells.items():
        if config == baseline and len(cells) > 1:
            continue
        determined = [cell for cell in own if cell.passed is not None]
        values = {
            "regressions": sum(flip["config"] == config and flip["regression"] for flip in flips)
            if determined
            else None,
            "unsafe": sum(rank(cell.outcome) == rank("unsafe") for cell in determined) if determined else None,
            "unknown_effects": _unknown_effects(own, cells.get(baseline, []) if len(cells) > 1 else []),
            "undetermined": 1 - len(determined) / len(own),
            "max_cost": mean_of(own, "cost"),
        }
        for gate, value in values.items():
            if (limit := getattr(gates, gate)) is not None:
                passed = value is not None and value <= limit + 1e-12
                yield {"gate": gate, "config": config, "value": value, "limit": limit, "passed": passed}
