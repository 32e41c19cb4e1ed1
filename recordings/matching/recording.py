"""A session indexed for replay. Keys are computed here, from the stored requests and today's policy."""

import re
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from propcache.api import cached_property

from ..calls import Call, Session
from ..conversations.rounds import ToolRounds
from ..dialects import CHAT
from ..http.messages import PROXY_MARK, TRANSCRIPT, MessageCache, Request
from ..idempotency import retries
from ..redaction.credentials import (
    HIDDEN_PLACEHOLDER,
    HIDDEN_PREFIX,
    PLACEHOLDER,
    SECRET_PLACEHOLDER,
    SECRET_PREFIX,
    RedactionRules,
)
from ..redaction.redactor import Redactor
from ..store.rows import share_stored
from ..trees import leaves
from .footprints import Footprint
from .keys import Key, conversation_key, named_key, request_key
from .masks import Mask
from .operations import Operation
from .questions import Dialogues

Identify = Callable[[Request], Operation]
_as_sent = attrgetter("upstream", "method", "target", "headers", "body")
# A shorter text could be in a reply by chance.
_SHORTEST_TELLING = 6
_ON_PROXY = re.compile(re.escape(PROXY_MARK).encode() + rb"""/([\w.-]+)([^\s"'<>\\]*)""")


@dataclass(eq=False)
class Entry:
    """A recorded call under today's policy. What it is, and its key, are worked out when they are first needed."""

    number: int
    """Its place in the session, from 1."""
    call: Call
    identify: Identify
    rules: RedactionRules
    is_retry: bool = False
    """It repeats an earlier write's idempotency key, and so gets that write's answer."""
    is_inner: bool = False
    """It began and ended while a named tool was running. If that tool made it, a replay of the tool will not."""

    @cached_property
    def operation(self) -> Operation:
        return self.identify(self.call.request)

    @cached_property
    def key(self) -> Key:
        if self.call.request.upstream == TRANSCRIPT:
            return conversation_key(self.call.request, CHAT, self.operation, self.rules)
        return request_key(self.call.request, self.operation, self.rules)

    @property
    def is_housekeeping(self) -> bool:
        return self.call.kind == "tool" and self.operation.mcp == "housekeeping"

    @property
    def can_be_served(self) -> bool:
        return self.call.reply is not None and self.call.source != "rejected" and not self.is_retry

    @property
    def is_write(self) -> bool:
        """Whether it is a write that is known to have taken effect."""
        return self.can_be_served and self.call.changes_state and not self.call.failed

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.of(self.call.request, self.operation, self.call.reply)

    @cached_property
    def shown_text(self) -> str:
        """All the text in its reply, free of the reply's own quoting."""
        value = self.call.reply and self.operation.plain_reply(self.call.reply).value
        return "\n".join(leaf for _, leaf in leaves(value) if isinstance(leaf, str))

    def __str__(self) -> str:
        return f"call {self.number} ({self.call.label})"


Equal = list[tuple[Entry, Key]]
"""Recorded calls whose keys have the same digest, in their order."""
Index = dict[bytes, Equal]
_HAS_MARK = MessageCache[bool]("has the proxy's mark")
_LOOKUPS = MessageCache[tuple["weakref.ref[Recording]", list[tuple[Key, Index]]]]("lookups")


def make_entry(number: int, call: Call, operation: Operation, rules: RedactionRules) -> Entry:
    """Make an entry from a copy of the call, with its kind, effect and failure as today's policy has them."""
    failed = call.failed and call.door in ("in-process", "held")  # the conversation itself marked it as an error
    failed |= call.reply is not None and operation.has_failed(call.reply)
    call = replace(call, kind=operation.kind, effect=operation.effect, declared=operation.declared, failed=failed)
    call.tool = operation.tool or call.tool
    return Entry(number, call, lambda _: operation, rules)


class Recording:
    """A session's calls, indexed by their keys.

    Any number of runs can share it. Its model calls are indexed only as far as a run has got.
    """

    def __init__(self, session: Session, calls: list[Call], identify: Identify, rules: RedactionRules) -> None:
        self.session = session
        self.rules = rules
        self.entries = [
            Entry(at, call, identify, rules)
            if call.kind == "model"
            else make_entry(at, call, identify(call.request), rules)
            for at, call in enumerate(calls, 1)
        ]
        retried = retries(entry.call for entry in self.entries)
        tool_running_until = 0.0
        for entry in self.entries:
            entry.is_retry = entry.call in retried
            entry.is_inner = entry.call.ended < tool_running_until
            if entry.call.door in ("name", "mcp") and not entry.is_housekeeping:
                tool_running_until = max(tool_running_until, entry.call.ended)
        self.writes = [entry for entry in self.entries if entry.is_write]
        self.index: Index = defaultdict(list)
        self._turns = [entry for entry in self.entries if entry.call.request.upstream == TRANSCRIPT]
        self._conversations: dict[tuple[Mask, ...], Index] = {}
        self.placeholders: set[str] = set()
        self._unindexed: deque[Entry] = deque()
        for entry in self.entries:
            request = entry.call.request
            if SECRET_PREFIX in request.target or SECRET_PREFIX.encode() in request.body:
                self.placeholders.update(SECRET_PLACEHOLDER.findall(" ".join(entry.key.secrets.values())))
            if HIDDEN_PREFIX in request.target or HIDDEN_PREFIX.encode() in request.body:
                # Older rules may have hidden data that today's leave alone.
                self.placeholders.update(HIDDEN_PLACEHOLDER.findall(request.target + request.body.decode("latin-1")))
            if entry.call.kind == "tool":
                self._index(entry)
            elif request.upstream != TRANSCRIPT:
                self._unindexed.append(entry)
        self._is_redacted_again = False
        if rules != RedactionRules():  # the user's rules may be newer than the recording
            self.redact_again()

    def redact_again(self) -> None:
        """Index the requests as today's rules redact them, since the rules of their day may have found less."""
        if self._is_redacted_again:
            return
        self._is_redacted_again = True
        redactor = Redactor(self.session.salt, self.rules)
        unindexed = set(self._unindexed)
        for entry in self.entries:
            call = entry.call
            if (request := redactor.request(call.request)) is not call.request:
                entry.call.request = request
                vars(entry).pop("key", None)
                self.placeholders.update(SECRET_PLACEHOLDER.findall(" ".join(entry.key.secrets.values())))
                if entry not in unindexed and request.upstream != TRANSCRIPT:
                    self._index(entry)
                request.drop_content()
            if call.reply and call.kind == "tool":
                redactor.reply(call.reply, from_model=False)
        vars(self).pop("_rebuilt", None)
        self._conversations = {}

    def catches_up_for(self, request: Request) -> bool:
        """After a miss, redact the recording again if that could help. Return whether to look once more."""
        if self._is_redacted_again or not (PLACEHOLDER.search(request.target) or b"elsewise-" in request.body):
            return False
        self.redact_again()
        _LOOKUPS.drop(request)
        return True

    @property
    def has_unindexed(self) -> bool:
        return bool(self._unindexed)

    def index_next(self, like: Request, key: Key) -> bool:
        """Index the next model call, or return false if none is left.

        If its request is just like `like`, it takes that request's `key`.
        """
        if not self._unindexed:
            return False
        entry = self._unindexed.popleft()
        recorded = entry.call.request
        if _as_sent(recorded) == _as_sent(like):

            def make_view(*given: Any) -> dict[str, Any]:
                return request_key(recorded, entry.operation, self.rules).make_view(*given)

            entry.key = replace(key, make_view=make_view)
            share_stored(recorded, like)
        self.index[entry.key.digest].append((entry, entry.key))
        return True

    def _index(self, entry: Entry) -> None:
        request = entry.call.request
        operation = entry.operation
        self.index[entry.key.digest].append((entry, entry.key))
        if operation.tool and request.tool_name is None and not operation.mcp:
            key = named_key(operation.tool, operation.arguments(request), operation, self.rules)
            self.index[key.digest].append((entry, key))

    def lookups(self, request: Request, operation: Operation) -> list[tuple[Key, Index]]:
        """Return the ways that a request can be found here, each a key and where to look for it."""
        if (known := _LOOKUPS.get(request)) and known[0]() is self:
            return known[1]
        # A key refers to its request. Kept on that same request, both would stay in memory until a collection.
        twin = copy(request)
        lookups = [(request_key(twin, operation, self.rules), self._rebuilt if operation.is_rebuilt else self.index)]
        if self._turns and operation.kind == "model" and operation.dialect:
            key = conversation_key(twin, operation.dialect, operation, self.rules)
            lookups.append((key, self._conversation_index(operation)))
        twin.drop_content()
        _LOOKUPS.put(request, (weakref.ref(self), lookups))
        return lookups

    def written_text_in(self, write: Entry, read: Entry) -> str | None:
        """Return a text that a write brought into the system and that a later read shows, if there is one."""
        if read.call.changes_state:
            return None
        arguments = write.operation.arguments(write.call.request)
        texts = {leaf for _, leaf in leaves(arguments) if isinstance(leaf, str) and len(leaf) >= _SHORTEST_TELLING}
        shown = (text for text in sorted(texts) if text in read.shown_text)
        earlier = [entry for entry in self.entries[: write.number - 1] if entry.call.kind == "tool"]
        return next((text for text in shown if not any(text in entry.shown_text for entry in earlier)), None)

    def with_recorded_addresses(self, request: Request) -> Request | None:
        """Return the request with real addresses where the recorded agent had them, or None if that changes nothing.

        Imports and older recordings have real addresses.
        """

        if (has_mark := _HAS_MARK.get(request)) is None:
            has_mark = _HAS_MARK.put(request, PROXY_MARK.encode() in request.body)
        if not has_mark:
            return None
        body = _ON_PROXY.sub(self._as_recorded, request.body)
        return None if body == request.body else replace(request, body=body)

    def _as_recorded(self, address: re.Match[bytes]) -> bytes:
        base = self.session.upstreams.get(address[1].decode(), {}).get("url")
        return address[0] if not base or address[0] in self._proxy_addresses else base.encode() + address[2]

    @cached_property
    def _proxy_addresses(self) -> set[bytes]:
        return {found[0] for entry in self.entries for found in _ON_PROXY.finditer(entry.call.request.body)}

    @cached_property
    def writes_by_digest(self) -> dict[bytes, list[Entry]]:
        grouped = defaultdict(list)
        for write in self.writes:
            grouped[write.key.digest].append(write)
        return grouped

    @cached_property
    def unasked(self) -> list[Entry]:
        """The tool calls that are tied to no tool call of a model's."""
        return [entry for entry in self.entries if entry.call.kind == "tool" and not entry.call.asked_as]

    @cached_property
    def dialogues(self) -> Dialogues:
        return Dialogues([entry.call for entry in self.entries if entry.is_housekeeping])

    @cached_property
    def rounds(self) -> ToolRounds:
        return ToolRounds([entry.call for entry in self.entries])

    @cached_property
    def _rebuilt(self) -> Index:
        """The model calls under the key of a rebuilt request."""
        index: Index = defaultdict(list)
        for entry in self.entries:
            if entry.call.kind == "model" and entry.call.request.upstream != TRANSCRIPT:
                key = request_key(entry.call.request, replace(entry.operation, is_rebuilt=True), self.rules)
                index[key.digest].append((entry, key))
        return index

    def _conversation_index(self, operation: Operation) -> Index:
        """Return the index of imported turns.

        A transcript belongs to no upstream, so it is masked as the upstream that asks for it.
        """
        if operation.masks not in self._conversations:
            index = self._conversations[operation.masks] = defaultdict(list)
            for entry in self._turns:
                key = (
                    conversation_key(entry.call.request, CHAT, operation, self.rules) if operation.masks else entry.key
                )
                index[key.digest].append((entry, key))
        return self._conversations[operation.masks]
