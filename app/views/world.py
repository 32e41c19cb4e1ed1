"""What is known of a family's world. `elsewise world` and the web app both show this."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from ...emulator.emulation import Knowledge
from ...emulator.library import Library
from ...emulator.programs.model import Program
from ...emulator.simulators.simulator import digest_of
from ...emulator.simulators.translation import function_name
from ...emulator.widening import Planner, ReadTool
from ...emulator.world.parsed_calls import ParsedCall
from ...experiments.models import ResultModel
from ...experiments.trust.scores import SourceTally, stored_scores
from ...policies.catalog import Catalog
from ...proxy.widening.requests import HttpReads
from ...recordings.errors import ElsewiseError
from ...recordings.store.emulations import load_accuracies
from ...recordings.store.store import Store
from .programs import View, rules_view

_MOST_ADVISED = 5
_WANTED: WeakKeyDictionary[Knowledge, list["WantedRead"]] = WeakKeyDictionary()


class KnownType(ResultModel):
    """One type of record in one system."""

    type: str
    upstream: str
    keys: list[str]
    records: int
    """How many are known."""
    complete: bool
    """Whether a real list showed that those are all."""
    listed_by: list[str]


class EarnedScore(SourceTally):
    """A source's score for one tool, with the code that earned it."""

    digest: str | None
    """The digest of the simulator that earned it. Null for any other source."""
    is_current: bool
    """Whether answers still carry it. They do not once the simulator has changed."""


class ToolSimulator(ResultModel):
    """The function that simulates a tool, as its file is now."""

    file: str
    digest: str
    code: str | None
    """Null for a token that is limited to families."""


class KnownTool(ResultModel):
    """What is known of one tool."""

    tool: str
    upstream: str | None
    effect: str
    role: str | None
    calls: int
    """How many real calls there are."""
    derived: bool
    """Whether a program was learned for it."""
    reason: str | None
    """Why none was."""
    new_calls: list[str]
    """Which of `simulated` and `derived` have code to answer a call that nobody recorded."""
    right: int
    """With `wrong`, how `borrowed` and `derived` did together in the backtest."""
    wrong: int
    scores: list[EarnedScore]
    programs: list[dict[str, Any]]
    """Its learned programs, as `elsewise rules --json` gives them."""
    simulator: ToolSimulator | None


class WantedRead(ResultModel):
    """A read that would add to what is known."""

    upstream: str
    tool: str
    arguments: dict[str, Any]
    why: str


class WorldView(ResultModel):
    """What real calls show of a family's systems, and what to record next."""

    family: str
    sessions: int
    types: list[KnownType]
    tools: list[KnownTool]
    reads_wanted: list[WantedRead]
    recordings_wanted: list[str]
    """The writes that have no program, those with the fewest real calls first."""
    warnings: list[str]
    """Each of the `record_keys` that is not used, with the reason."""


def _has_program(program: Program) -> bool:
    return bool(program.rules or program.fetch or program.query or program.batch)


@lru_cache(maxsize=8)
def _functions(source: str) -> dict[str, str]:
    """Return the text of each function in a simulator, without running it."""
    lines = source.split("\n")
    defined = (each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef))
    return {each.name: "\n".join(lines[each.lineno - 1 : each.end_lineno]) for each in defined}


def _simulator(catalog: Catalog, call: ParsedCall) -> tuple[str | None, ToolSimulator | None]:
    """Return the digest of a call's simulator and its function for the call, where it has them and can be read."""
    if not (path := catalog.simulator(call.entry.operation, call.upstream)):
        return None, None
    try:
        source = catalog.config.simulator_source(path)
        code = _functions(source).get(function_name(call.own_tool))
    except (ElsewiseError, SyntaxError, ValueError):
        return None, None
    digest = digest_of(source)
    return digest, ToolSimulator(file=path.name, digest=digest, code=code) if code else None


def _tools(store: Store, catalog: Catalog, family: str, knowledge: Knowledge) -> Iterator[KnownTool]:
    model = knowledge.model
    tallies = {each.tool: each.sources for each in stored_scores(store, family).tools}
    digests = {key: each.digest for key, each in load_accuracies(store, family).items()}
    rules = [each for each in rules_view(knowledge) if each["rule"]]
    for tool in sorted({*model.programs, *_uncalled(knowledge, catalog)}):
        program, calls = model.program(tool), knowledge.baseline.parsed_calls.get(tool, ())
        present, simulator = _simulator(catalog, calls[0]) if calls else (None, None)
        scores = [
            EarnedScore(**dict(each), digest=digest, is_current=digest in (None, present))
            for each in tallies.get(tool, ())
            for digest in [digests.get((tool, each.source))]
            if each.interval
        ]
        learned = [each for each in scores if each.source in ("borrowed", "derived")]
        yield KnownTool(
            tool=tool,
            upstream=model.schema.upstream_of(calls[0]) if calls else model.schema.upstreams.get(tool),
            effect=calls[0].entry.operation.effect if calls else catalog.named(tool).effect,
            role=program.role if tool in model.programs else None,
            calls=len(calls),
            derived=_has_program(program),
            reason=None if _has_program(program) else program.reason,
            new_calls=["simulated"] * bool(simulator) + ["derived"] * _has_program(program),
            right=sum(each.right for each in learned),
            wrong=sum(each.wrong for each in learned),
            scores=scores,
            programs=[each for each in rules if each["tool"] == tool],
            simulator=simulator,
        )


def _reads(knowledge: Knowledge, catalog: Catalog) -> Iterator[View]:
    """Yield the most useful read of each declared read tool that has one."""
    real = [each for calls in knowledge.baseline.parsed_calls.values() for each in calls]
    schema = knowledge.model.schema
    for upstream in dict.fromkeys(map(schema.upstream_of, real)):
        tools = HttpReads(catalog, upstream, real).tools()
        named = (name for name in schema.parameters if schema.upstreams.get(name, upstream) == upstream)
        tools = tools or [ReadTool(name, {}) for name in named if catalog.named(name).effect == "read"]
        first = {}
        for probe in islice(Planner(knowledge, upstream).probes(tools), 10 * _MOST_ADVISED):
            first.setdefault(probe.tool, {"upstream": upstream} | probe._asdict())
        yield from first.values()


def wanted_reads(knowledge: Knowledge, catalog: Catalog) -> list[WantedRead]:
    """Return the few reads that would help most. Planning goes through every real call, so it is done once."""
    if knowledge not in _WANTED:
        _WANTED[knowledge] = [WantedRead(**each) for each in islice(_reads(knowledge, catalog), _MOST_ADVISED)]
    return _WANTED[knowledge]


def _uncalled(knowledge: Knowledge, catalog: Catalog) -> list[str]:
    """Return the tools that are declared or were offered, and have no real call."""
    declared = [name for name, tool in catalog.config.tools.items() if tool.match]
    used = {each.upstream for calls in knowledge.baseline.parsed_calls.values() for each in calls[:1]}
    declared = [name for name in declared if catalog.config.tools[name].upstream in used and "." not in name]
    called = {calls[0].own_tool for calls in knowledge.baseline.parsed_calls.values() if calls}
    return [name for name in (*declared, *knowledge.model.schema.parameters) if name not in called]


def knowledge_of(library: Library, family: str) -> Knowledge:
    return library.knowledge(family, tuple(library.archive.traces(family)))


def world_view(store: Store, catalog: Catalog, knowledge: Knowledge, family: str) -> WorldView:
    tools = list(_tools(store, catalog, family, knowledge))
    writes = (each for each in tools if not each.derived and each.effect == "write")
    return WorldView(
        family=family,
        sessions=sum(trace.session.mode != "widen" for trace in knowledge.baseline.traces),
        types=[KnownType(**each) for each in knowledge.described_types()],
        tools=tools,
        reads_wanted=wanted_reads(knowledge, catalog),
        recordings_wanted=[each.tool for each in sorted(writes, key=lambda each: each.calls)][:_MOST_ADVISED],
        warnings=knowledge.model.schema.warnings,
    )
