"""One run's answers from its own state and from what other sessions teach. No model, and no network."""

import json
import re
from dataclasses import replace
from functools import partial
from typing import Any

from ..recordings.bodies import json_bytes
from ..recordings.messages import Chunk, Reply, header
from ..recordings.trees import leaves, scalar_text
from .acts import Act, Record, Ref, are_alike
from .history import Writes, state_for
from .knowledge import Knowledge, agreed
from .learning.expressions import Scope
from .overlay import Overlay
from .questions import NoAnswer
from .state import State


def reply_like(real: Reply | None, value: Any) -> Reply:
    """With the status and content type of a real reply, and none of its other headers, which may be stale."""
    if real is None:
        return Reply.of_json(value)
    is_text = isinstance(value, str) and real.value == real.text
    body = value.encode(errors="backslashreplace") if is_text else json_bytes(value)
    content_type = header(real.headers, "content-type")
    return Reply(real.status, [("content-type", content_type)] * bool(content_type), [Chunk(0, body)])


class Emulation:
    def __init__(self, knowledge: Knowledge, *, is_live: bool = False) -> None:
        """A run with live reads does not take other sessions' word for what a record holds now."""
        self.knowledge = knowledge
        self.state = State(None if is_live else knowledge)
        self._is_live = is_live
        self.edits: dict[bytes, dict[Ref, Record | None]] = {}
        """What a user's function did to the state, by its call's key, until that call is observed."""

    def observe(self, act: Act) -> None:
        self.state.observe(act, partial(self.knowledge.side_effect, self.state))
        for ref, record in self.edits.pop(act.entry.key.digest, {}).items():
            if record is None:
                self.state.delete(ref, ref.noun)
            else:
                self.state.put(ref, record, ref.noun)
            self.state.understood.add(act)

    def borrow(self, act: Act) -> Reply:
        real = self.knowledge.borrow(act, self.state)
        assert real.call.reply is not None
        if (
            act.is_write
            and real.main
            and real.main.ref not in act.refs.values()
            and real.main.ref.id in self.state.ids()
        ):
            raise NoAnswer(f"the real answer makes {real.main.ref.id}, which this run already has")
        return real.call.reply

    def derive(self, act: Act, now: float) -> tuple[Reply, Any]:
        """The reply, and its value with the made-up ids and times marked."""
        if act.target and self.state.is_deleted(act.target) and act.method != "PUT":
            reply = self._not_found(act, act.target)
            return reply, reply.value
        reasons = []
        attempts = [partial(self._by_rule, now=now)] + [self._from_own_record, self._by_overlay] * (not act.is_write)
        for attempt in attempts:
            try:
                like, value = attempt(act)
                return reply_like(like, value), value
            except NoAnswer as reason:
                reasons += filter(None, [str(reason)])
        raise NoAnswer("; and ".join(reasons))

    def is_private(self, act: Act) -> bool:
        """Whether a read names something that only this run knows of, or has deleted, and so must not go live."""
        texts = [scalar_text(leaf) for _, leaf in leaves(act.arguments)] + act.call.request.path.split("/")
        invented = self.state.invented
        names_one = not invented.isdisjoint(act.refs.values()) or any(
            ref.id in text if len(ref.id) >= 6 else ref.id == text and not ref.noun
            for ref in invented
            for text in texts
        )
        return names_one or bool(act.target and self.state.is_deleted(act.target))

    def over_live(self, read: Act) -> Reply | None:
        """A live reply with the run's held-back writes laid over it, or None if they make no difference."""
        reply = read.call.reply
        assert reply is not None
        if reply.status == 404 and read.target and (change := self.state.changes.get(read.target)):
            made = change.is_created or change.is_replaced
            return (
                Reply.of_json(self.state.get(read.target) or {"id": read.target.id, **change.fields}) if made else None
            )
        if read.call.failed or (value := Overlay(self.state, read, strict=False).value()) == read.value:
            return None
        headers = [pair for pair in reply.headers if pair[0].lower() not in ("etag", "last-modified", "content-md5")]
        return replace(reply, headers=headers, chunks=[Chunk(reply.chunks[-1].at, json_bytes(value))], streamed=False)

    def _by_rule(self, act: Act, now: float) -> tuple[Reply | None, Any]:
        rule = self.knowledge.rule(act.tool)
        if rule.like and rule.like.text.encode() != rule.like.body:
            raise NoAnswer("its replies are binary")
        scope = replace(Scope.of(act, self.state), now=now, is_live=self._is_live)
        value = rule.apply(scope)
        if not act.is_write and rule.like and isinstance(value, dict) and not self._looks_real(act, value):
            raise NoAnswer("the run has seen only a part of that record")
        return rule.like, value

    def _looks_real(self, act: Act, value: dict[str, Any]) -> bool:
        real = [
            each.value
            for each in self.knowledge.acts[act.tool]
            if not each.call.failed and isinstance(each.value, dict)
        ]
        always = set.intersection(*map(set, real)) if real else set()
        return always <= value.keys() and (not real or any(are_alike(each, value) for each in real))

    def _from_own_record(self, act: Act) -> tuple[Reply | None, Any]:
        """Fetching a record that this run made needs no example."""
        change = self.state.changes.get(act.target) if act.target else None
        record = self.state.get(act.target) if act.target else None
        if not (change and record and change.is_created) or change.noun != act.noun:
            raise NoAnswer()
        real = next((each for each in self.knowledge.acts[act.tool] if each.main and not each.call.failed), None)
        if real and real.main and real.main.record is not real.value:  # the tool wraps its record
            return real.call.reply, {
                name: record if part is real.main.record else part for name, part in real.value.items()
            }
        return real and real.call.reply, record

    def _by_overlay(self, act: Act) -> tuple[Reply | None, Any]:
        """A real answer from before some of this run's writes, brought up to date."""
        bases = [
            (real, made)
            for real, writes in self.knowledge.real_answers(act)
            if not real.call.failed and (made := state_for(real, writes)) <= state_for(real, self.state.writes)
        ]
        if bases:
            latest = max((made for _, made in bases), key=lambda made: made.total())
            base = agreed([real for real, made in bases if made == latest])
        else:
            base, latest = self._empty_listing(act), Writes()
        since = state_for(base, self.state.writes) - latest
        overlay = Overlay(self.state, base, strict=not self._is_live)
        value = overlay.value()
        if not since and bases:
            raise NoAnswer()  # that would be borrowing
        is_record = base.main is not None and self.state.get(base.main.ref) is not None
        writes = [write for write in self.state.writes if write.entry.key.digest in since]
        if not (
            overlay.lists_seen or (is_record and base.main and base.main.ref in self.state.changes)
        ) or not self.state.understood.issuperset(writes):
            raise NoAnswer("what this run's writes did to the real answer is not known")
        return base.call.reply, value

    def _empty_listing(self, act: Act) -> Act:
        """Below a record that the run made, a list holds only what the run put there."""
        made = [ref for ref in act.refs.values() if ref in self.state.changes and self.state.changes[ref].is_created]
        real = next(
            (each for each in self.knowledge.acts[act.tool] if not each.call.failed and each.main is None), None
        )
        if not made or real is None or not isinstance(real.value, dict | list):
            raise NoAnswer()
        if isinstance(real.value, list):
            empty: Any = []
        else:
            lengths = {len(part) for part in real.value.values() if isinstance(part, list)}
            empty = {
                name: [] if isinstance(part, list) else 0 if type(part) is int and part in lengths else part
                for name, part in real.value.items()
            }
        call = replace(act.call, reply=reply_like(real.call.reply, empty))
        return Act(replace(act.entry, call=call), None)

    def _not_found(self, act: Act, ref: Ref) -> Reply:
        """In the words of a real refusal, if one was recorded."""
        for real in self.knowledge.acts[act.tool]:
            reply = real.call.reply
            is_missing = reply and (
                reply.status in (404, 410) or (real.call.failed and "not found" in reply.text.lower())
            )
            if reply and is_missing and real.target:
                its_id = rf"(?<![A-Za-z0-9]){re.escape(real.target.id)}(?![A-Za-z0-9])"
                body = re.sub(its_id, lambda _: json.dumps(ref.id)[1:-1], reply.text).encode()
                return replace(reply_like(reply, None), chunks=[Chunk(0, body)])
        if act.method is None:
            raise NoAnswer(f"this run deleted {ref.id}, and no real call shows how the tool says so")
        return Reply.of_json({"error": f"Not found: {ref.id}"}, 404)
