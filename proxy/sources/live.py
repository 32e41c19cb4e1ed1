"""The sources `live` and `sandbox`: the real upstream, or its replica."""

import asyncio
from collections.abc import AsyncIterator

from ...emulator.errors import NoAnswer
from ...recordings.calls import Source
from ...recordings.http.bodies import json_or
from ...recordings.http.messages import Chunk, Reply
from ...recordings.http.streams import Splitter, is_stream
from ..egress import Egress, LiveReply, NoReply
from ..exchange import Answer, Broken, Exchange
from ..refusals import NO_RETRY, Refusal
from ..runs.run import now

# A reply of no stated length that takes longer than this is relayed as it comes.
_PATIENCE_SECONDS = 0.1


async def _events(live: LiveReply, first: bytes) -> AsyncIterator[list[bytes]]:
    splitter = Splitter(live.head.content_type)
    try:
        yield splitter.feed(first)
        while data := await live.read():
            yield splitter.feed(data)
    except Broken:
        yield splitter.rest()
        raise
    yield splitter.rest()


async def _is_json_lines(live: LiveReply, pieces: list[bytes]) -> bool:
    """Whether the body's first line is JSON by itself. It reads on into `pieces` until that line has ended.

    One JSON document is of no use in parts, and its links are rewritten whole.
    """
    has_line = any(b"\n" in piece for piece in pieces)
    while not has_line and (data := await live.read()):
        pieces.append(data)
        has_line = b"\n" in data
    return has_line and json_or(b"".join(pieces).partition(b"\n")[0]) is not None


async def _commit_intent(exchange: Exchange) -> None:
    """Store that a write is about to be sent. If this raises, it is not."""
    call = exchange.call
    call.state = "unknown"
    try:
        exchange.run.journal.save(call)
        await exchange.run.journal.commit()
    except BaseException:
        # It may still be in the queue, and must not be stored as a write that went out.
        call.source = "rejected"
        call.state = "unanswered"
        call.note = "It was not sent, because it could not be stored first."
        raise


class Live:
    """The source that really makes a call: through the egress, or by having the caller run the tool."""

    def __init__(self, egress: Egress, source: Source = "live") -> None:
        self._egress = egress
        self._source: Source = source

    async def answer(self, exchange: Exchange) -> Answer:
        answer = await self._answer(exchange)
        answer.source = self._source
        answer.is_wire = True
        return answer

    async def _answer(self, exchange: Exchange) -> Answer:
        call = exchange.call
        permit = exchange.decision.permit
        if permit is None:
            name = call.request.upstream
            raise NoAnswer("a tool called by name has no address" if call.door == "name" else f"{name!r} has no url")
        call.source = self._source
        if call.effect == "write":
            await _commit_intent(exchange)
        exchange.was_sent = True
        if exchange.runner:
            return Answer("live", await exchange.runner())
        if exchange.run.under_way == 1:  # another call could be stored first, and the work would be lost
            asyncio.get_running_loop().call_soon(exchange.run.journal.prepare, call)
        try:
            live = await self._egress.send(permit, exchange.cleanup)
        except NoReply as error:
            return self._failure(exchange, str(error), was_sent=error.was_sent)
        if is_stream(live.head.content_type):
            return Answer("live", live.head, rest=_events(live, b""))
        # Outside record, a model's reply is judged before any of it is relayed.
        is_judged = exchange.operation.dialect is not None and exchange.run.policy.mode != "record"
        deadline = None if live.has_length or is_judged else now() + _PATIENCE_SECONDS
        pieces = []
        state = "complete"
        note = None
        try:
            while data := await live.read(deadline and max(0, deadline - now())):
                pieces.append(data)
            if data is None:
                is_searched = exchange.operation.may_hide_tool_calls and exchange.run.policy.mode != "record"
                is_json = "json" in live.head.content_type or (is_searched and b"".join(pieces).lstrip()[:1] == b"{")
                if not is_json or call.kind == "model" or await _is_json_lines(live, pieces):
                    return Answer("live", live.head, rest=_events(live, b"".join(pieces)))
                while data := await live.read():
                    pieces.append(data)
        except Broken as error:
            if live.is_over_limit:
                return self._failure(exchange, f"its reply was not taken in. {str(error).rstrip('.')}", was_sent=True)
            state = "incomplete"
            note = str(error)
        reply = Reply(live.head.status, live.head.headers, [Chunk(now() - call.started, b"".join(pieces))])
        return Answer("live", reply, state, note=note)

    @staticmethod
    def _failure(exchange: Exchange, reason: str, *, was_sent: bool) -> Answer:
        call = exchange.call
        url = exchange.decision.permit and exchange.decision.permit.upstream.url
        is_unknown = was_sent and call.effect == "write"
        advice = "The write may or may not have taken effect." if is_unknown else "Check its url, and that it is up."
        message = (
            f"{call.request} got no reply from the upstream {call.request.upstream!r} at {url}: {reason}. {advice}"
        )
        reply = Refusal(502, "elsewise_upstream_failed", message).reply(exchange.operation.dialect, call.request)
        if not is_unknown:  # with no proxy in between, the client would have retried
            reply.headers = [pair for pair in reply.headers if pair not in NO_RETRY]
        return Answer("live", reply, "unknown" if is_unknown else "unanswered", note=message)
