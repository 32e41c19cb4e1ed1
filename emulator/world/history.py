"""A family's real tool calls, session by session."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from ...policies.catalog import Catalog
from ...recordings.calls import Call, Session
from ...recordings.conversations.steps import dialect_of
from ...recordings.http import mcp
from ...recordings.http.conditions import is_conditional
from ...recordings.http.messages import TOOLS
from ...recordings.idempotency import retries
from ...recordings.matching.operations import Operation
from ...recordings.matching.questions import Dialogues
from ...recordings.matching.recording import make_entry
from ...recordings.store.store import Store
from ...recordings.trees import as_dict
from .. import shapes
from .parsed_calls import ParsedCall, Record

# These say nothing of the call, only of the moment or the key.
_PASSING_FAILURES = (401, 408, 425, 429)
# A family's tools are described again in every session, so only the latest few are read for that.
_SESSIONS_READ_FOR_TOOLS = 20


def is_evidence(status: int) -> bool:
    """Whether a reply with this status says anything about the call."""
    return 0 < status < 500 and status not in _PASSING_FAILURES


def is_real(session: Session, call: Call) -> bool:
    """Whether a call is live or imported. A replayed answer is a copy, and an invented one is no evidence."""
    return call.source == "live" or (call.source, session.mode) == ("recorded", "import")


def parse_call(catalog: Catalog, call: Call, operation: Operation, number: int = 0) -> ParsedCall:
    server = call.request.upstream if operation.mcp else None
    text_block = mcp.text_block(call.reply) if operation.mcp and call.reply else None
    if operation.mcp:
        reply = call.reply and operation.plain_reply(call.reply)
        call = replace(call, request=operation.plain_request(call.request), reply=reply)
        operation = replace(operation, mcp=None)
    entry = make_entry(number, call, operation, catalog.config.redaction_rules())
    return ParsedCall(entry, call.started if call.ended > call.started else None, server, text_block)


@dataclass(frozen=True, eq=False)
class Trace:
    """One session's real tool calls, parsed and in order."""

    session: Session
    parsed_calls: list[ParsedCall]
    listed_tools: list[Record]
    """The tools that its MCP servers listed."""

    @classmethod
    def of(cls, catalog: Catalog, session: Session, calls: list[Call]) -> "Trace":
        catalog = catalog.knowing(session)
        parsed_calls = []
        dialogues = Dialogues([call for call in calls if call.door == "mcp"])
        for number, call in enumerate(catalog.rehome(session, calls), 1):
            # An MCP client may hang up as soon as it has its result.
            is_whole = call.state == "complete" or (call.door == "mcp" and call.reply and mcp.response_in(call.reply))
            status = call.reply.status if call.reply and is_whole else 0
            # A result that followed a server's question holds only for the answer that was given.
            was_asked = call.door == "mcp" and call.reply and dialogues.during(call, call.reply)
            is_general = not was_asked and not (call.reply and is_conditional(call.request, call.reply))
            if call.kind == "tool" and is_real(session, call) and is_evidence(status) and is_general:
                parsed_calls.append(parse_call(catalog, call, catalog.identify(call.request), number))
        retried = retries(parsed.call for parsed in parsed_calls)
        kept = [
            each for each in parsed_calls if each.call not in retried and (each.call.tool or each.call.door != "mcp")
        ]
        listed = [tool for call in calls if call.door == "mcp" for tool in mcp.listed_tools(call.request, call.reply)]
        return cls(session, kept, listed)

    @cached_property
    def writes(self) -> list[ParsedCall]:
        return [parsed for parsed in self.parsed_calls if parsed.entry.is_write]

    def writes_before(self, parsed: ParsedCall) -> list[ParsedCall] | None:
        """Return the writes before a call, or None if one overlapped it, so that the state it saw is not known."""
        others = [write for write in self.writes if write is not parsed]
        before = [write for write in others if write.entry.number < parsed.entry.number]
        overlapping = [w for w in others if w.call.started < parsed.call.ended and parsed.call.started < w.call.ended]
        is_raced = parsed.call.door != "in-process" and any(
            write.entry.footprint.overlap(parsed.entry.footprint) for write in overlapping
        )
        return None if is_raced else before

    def is_visible_to(self, callers: dict[str, str], catalog: Catalog) -> bool:
        """Whether these callers may use this trace: only the same caller may, unless an upstream shares answers."""
        used = {parsed.call.request.upstream for parsed in self.parsed_calls}
        for name, fingerprint in self.session.callers.items():
            upstream = catalog.upstreams.get(name)
            # A tool inside the agent shows no credentials, so there every key counts.
            counts = (name in used or TOOLS in used) and not (upstream and upstream.share)
            if counts and callers.get(name, fingerprint) != fingerprint:
                return False
        return True


def described_calls(traces: Sequence[Trace], stale: Collection[str] = (), tool: str | None = None) -> Iterator[Record]:
    """Yield real calls as plain data, for a simulator and its author. `stale` sessions saw another state."""
    for trace in traces:
        at_start = trace.session.origin not in stale
        for parsed in trace.parsed_calls:
            if tool in (None, parsed.own_tool):
                asked = {"session": trace.session.name, "tool": parsed.own_tool, "arguments": parsed.given}
                text = {} if parsed.text_block is None else {"text": parsed.text_block}
                yield asked | {"status": parsed.status, "reply": parsed.value, **text, "at_start": at_start}
            at_start &= not parsed.entry.is_write


class Archive:
    """Reads a family's traces from the store, and keeps those of sessions that have not changed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._traces: dict[str, tuple[int, Trace]] = {}
        self._offered: dict[int | None, list[Record]] = {}

    def traces(self, family: str, wanted: Callable[[Session], bool] = lambda _: True, latest: int = 0) -> list[Trace]:
        """Return a family's traces, or only so many of the latest. It can run in any thread."""
        traces = []
        with Store(self._catalog.config.store) as store:
            newest = islice((each for each in store.real_sessions(family) if wanted(each[0])), latest or None)
            for session, call_count in reversed(list(newest)):
                count, trace = self._traces.get(session.name, (None, None))
                if trace is None or (count, trace.session.started) != (call_count, session.started):
                    trace = Trace.of(self._catalog, session, store.tool_calls(session))
                    self._traces[session.name] = call_count, trace
                traces.append(trace)
        return [trace for trace in traces if trace.parsed_calls]

    def definitions(self, traces: Sequence[Trace], also: Session | None = None) -> dict[str, Record]:
        """Return each tool's `description` and `parameters`, as models were offered it or MCP servers listed it.

        `also` is a session that is still running, and may have no trace yet.
        """
        latest = [trace for trace in traces if trace.session.mode != "widen"][-_SESSIONS_READ_FOR_TOOLS:]
        with Store(self._catalog.config.store) as store:
            for session in (trace.session for trace in latest if trace.session.id not in self._offered):
                self._offered[session.id] = offered_tools(store.first_model_call(session)) + session.tools
            running = offered_tools(store.first_model_call(also)) if also else []
            if also:
                latest.append(Trace.of(self._catalog, also, store.tool_calls(also)))
        offered = [tool for trace in latest for tool in self._offered.get(trace.session.id, ())] + running
        functions = [as_dict(tool.get("function")) for tool in offered]
        listed = [tool for trace in latest for tool in trace.listed_tools]
        functions += [
            {"name": tool["name"], "description": tool.get("description"), "parameters": tool.get("inputSchema")}
            | ({"output": tool["outputSchema"]} if "outputSchema" in tool else {})
            for tool in listed
        ]
        return {tool["name"]: tool for tool in functions if isinstance(tool.get("name"), str)}

    def parameters(self, traces: Sequence[Trace], also: Session | None = None) -> dict[str, Record]:
        """Return the JSON Schema of each defined tool's arguments."""
        defined = self.definitions(traces, also).items()
        return {name: tool["parameters"] for name, tool in defined if shapes.is_schema(tool.get("parameters"))}


def offered_tools(call: Call | None) -> list[Record]:
    """Return the tools that a model call offers, in OpenAI's chat form."""
    dialect = call and dialect_of(call)
    return dialect.tools(as_dict(call.request.content.value)) if call and dialect else []
