"""A session and its calls, as results."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from ...experiments.snapshots import Snapshot
from ...policies.catalog import Catalog
from ...proxy.runs.summary import describe
from ...recordings.calls import Call, Recorded, Session
from ...recordings.conversations.steps import steps
from ...recordings.dialects import chat_message
from ...recordings.http.mcp import message_of
from ...recordings.http.messages import Reply, Request
from ...recordings.idempotency import retries
from ...recordings.store.search import troubled_calls
from ...recordings.store.store import Store
from . import effects
from .models import (
    CallView,
    HeldWrite,
    RawCall,
    RawMessage,
    SessionDetail,
    SessionPage,
    SessionProblem,
    SessionTotals,
    SessionView,
    SnapshotView,
    TokenCounts,
    TokenDetails,
)

# Pricing a call takes long enough that a page does not sum thousands.
_MOST_PRICED = 300


def _session_view(session: Session, call_count: int, problems: list[SessionProblem]) -> SessionView:
    started = datetime.fromtimestamp(session.started, UTC).isoformat(timespec="seconds")
    worked_out = {"call_count": call_count, "started": started, "is_open": session.ended is None}
    return SessionView.model_validate(vars(session) | worked_out | {"problems": problems})


def listed_views(store: Store, counted: list[tuple[Session, int]]) -> list[SessionView]:
    """Describe sessions, each given with its number of calls, without loading those calls."""
    troubled = troubled_calls(store, [session for session, _ in counted])
    views = []
    for session, count in counted:
        found = ((number, effects.problem_of(*ending)) for number, *ending in troubled.get(session.id, []))
        views.append(_session_view(session, count, effects.grouped(found)))
    return views


def _head(recorded: Recorded) -> SessionView:
    session, calls = recorded
    return _session_view(session, len(calls), effects.grouped(enumerate(map(effects.problem_of_call, calls), 1)))


def with_later_declarations(catalog: Catalog, recorded: Recorded) -> Recorded:
    """Give a real run's undeclared calls the effects that have been declared since.

    Any other run stays as it was, since it was answered by the policy of its day.
    """
    session, calls = recorded
    if session.mode not in ("record", "import"):
        return recorded
    catalog = catalog.knowing(session)

    def declared(call: Call) -> Call:
        if call.kind == "tool" and not call.declared and (operation := catalog.identify(call.request)).declared:
            return replace(call, effect=operation.effect, declared=True)
        return call

    return session, list(map(declared, calls))


def totals_view(catalog: Catalog, recorded: Recorded) -> SessionTotals:
    session, calls = recorded
    cost = catalog.config.price_list().total(session, calls)
    latency = sum(call.ended - call.started for call in calls if call.door != "in-process")
    return SessionTotals(**dict(_head(recorded)), cost=cost, latency=round(latency, 4))


def _call_view(number: int, call: Call, **worked_out: Any) -> CallView:
    request, usage = call.request, call.usage
    return CallView(
        number=number,
        kind=call.kind,
        tool=call.tool,
        effect=call.effect,
        declared=call.declared,
        source=call.source,
        accuracy=call.accuracy_label,
        state=call.state,
        door=call.door,
        failed=call.failed,
        repeated=call.repeated,
        lost=call.lost,
        note=call.note,
        model=call.model,
        status=call.reply and call.reply.status,
        usage=usage and TokenCounts.model_validate(usage, from_attributes=True),
        usage_details=usage and TokenDetails.model_validate(usage, from_attributes=True),
        latency=round(call.ended - call.started, 4),
        upstream=request.upstream,
        method=request.method,
        path=request.target,
        mcp_method=message_of(request).get("method") if call.door == "mcp" else None,
        streamed=bool(call.reply and call.reply.streamed),
        asked_as=call.asked_as,
        ask_id=call.ask_id,
        **worked_out,
    )


def tool_exchange(catalog: Catalog, call: Call) -> tuple[Any, Any]:
    """Return a tool call's arguments and its result, without their protocol's wrapping."""
    operation = catalog.identify(call.request)
    return operation.arguments(call.request), call.reply and operation.plain_reply(call.reply).value


def call_views(catalog: Catalog, recorded: Recorded, start: int = 0, stop: int | None = None) -> list[CallView]:
    """Describe some of a session's calls, or all."""
    session, calls = recorded
    prices = catalog.config.price_list()
    catalog = catalog.knowing(session)
    # The one model call before them is enough to tell which turns are new.
    earlier = [call for call in calls[:start] if call.kind == "model"][-1:]
    model_steps = {step.call: step for step in steps(earlier + calls[start:stop])}
    retried = retries(calls[:stop])
    views = []
    for number, call in enumerate(calls[start:stop], start + 1):
        began = round(call.started - calls[0].started, 4)
        view = _call_view(
            number, call, cost=prices.of_call(session, call), began=began, **effects.facts(session, call, retried)
        )
        if step := model_steps.get(call):
            said = step.completion
            view.new_messages = [chat_message(turn) for turn in step.new_turns]
            view.message = chat_message(said.turn) if said.text or said.tool_calls else None
            view.result = call.reply.value if call.reply and call.failed else None
        else:
            view.arguments, view.result = tool_exchange(catalog, call)
        views.append(view)
    return views


def _held_writes(recorded: Recorded) -> list[HeldWrite]:
    session, calls = recorded
    retried = retries(calls)
    return [
        HeldWrite(
            number=number, call=describe(call, whole=True), source=call.source, **effects.facts(session, call, retried)
        )
        for number, call in enumerate(calls, 1)
        if call.changes_state and call not in retried and not effects.reached_real_system(session, call)
    ]


def page_view(catalog: Catalog, recorded: Recorded, start: int, stop: int) -> SessionPage:
    session, calls = recorded = with_later_declarations(catalog, recorded)
    head = totals_view(catalog, recorded) if len(calls) <= _MOST_PRICED else _head(recorded)
    views = call_views(catalog, recorded, start, stop)
    model_calls_so_far = list(accumulate(int(call.kind == "model") for call in calls))
    for view in views:
        view.step = model_calls_so_far[view.number - 1]
    last_messages = session.last_turns if stop >= len(calls) else []
    writes = [number for number, call in enumerate(calls, 1) if call.changes_state]
    return SessionPage(
        **dict(head), calls=views, would_have_done=_held_writes(recorded), writes=writes, last_messages=last_messages
    )


def raw_view(call: Call) -> RawCall:
    def raw(line: str, message: Request | Reply) -> RawMessage:
        body = message.body.decode(errors="backslashreplace")
        return RawMessage(line=line, headers=list(map(list, message.headers)), body=body)

    request, reply = call.request, call.reply
    return RawCall(request=raw(str(request), request), reply=reply and raw(str(reply.status), reply))


def detail_view(catalog: Catalog, recorded: Recorded) -> SessionDetail:
    session, calls = recorded = with_later_declarations(catalog, recorded)
    snapshot = Snapshot(session, calls)
    conversations = dict.fromkeys(step.conversation for step in snapshot.steps)
    offered = {tool["function"]["name"]: tool for each in conversations for tool in each.tools}
    return SessionDetail(
        **dict(totals_view(catalog, recorded)),
        command=session.command,
        snapshot=SnapshotView(hash=snapshot.digest, **snapshot.facts()),
        tools=session.tools or list(offered.values()),
        calls=call_views(catalog, recorded),
        last_messages=session.last_turns,
    )
