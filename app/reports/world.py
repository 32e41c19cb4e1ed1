"""What is known of a family's world, as text."""

from collections.abc import Iterator
from typing import Any

from ...recordings.trees import scalar_text, shorten
from ..terminal import counted, table
from ..views.world import KnownTool, WorldView


def _type_rows(view: WorldView) -> Iterator[tuple[Any, ...]]:
    yield "TYPE", "UPSTREAM", "KEYS", "RECORDS", "COMPLETE"
    for each in view.types:
        complete = f"yes, by {', '.join(each.listed_by)}" if each.complete else "not known"
        yield each.type, each.upstream, shorten(", ".join(each.keys), 40) or "-", each.records, complete


def _scores(tool: KnownTool) -> str:
    parts = [f"{tool.right} right, {tool.wrong} wrong"] if tool.right or tool.wrong else []
    for each in (each for each in tool.scores if each.digest):
        code = f"simulator {each.digest}" + ("" if each.is_current else ", which is no longer in use")
        parts.append(f"{each.right} right, {each.wrong} wrong by {code}")
    return "; ".join(parts) or "-"


def _tool_rows(view: WorldView) -> Iterator[tuple[Any, ...]]:
    yield "TOOL", "ROLE", "REAL CALLS", "NEW CALLS", "BACKTEST"
    for each in view.tools:
        yield each.tool, each.role or "-", each.calls, ", then ".join(each.new_calls) or "refused", _scores(each)


def world_text(view: WorldView) -> str:
    lines = [f"The family {view.family!r}, as {counted(view.sessions, 'real session')} show it.", ""]
    lines += [table(list(_type_rows(view))) if view.types else "No reply shows a record.", ""]
    lines += [table(list(_tool_rows(view))), "", *view.warnings]
    if view.reads_wanted:
        lines.append("These reads would help most. `elsewise record --widen 50` adds them to a real run.")
        lines += [f"  {each.tool} {shorten(scalar_text(each.arguments), 70)}: {each.why}" for each in view.reads_wanted]
    if view.recordings_wanted:
        lines.append(f"A recording that uses one of these writes would help most: {', '.join(view.recordings_wanted)}.")
    if not any(each.scores for each in view.tools):
        lines.append("`elsewise backtest` measures each tool.")
    return "\n".join([*lines, "`elsewise rules` prints each tool's programs, or why it has none."])
