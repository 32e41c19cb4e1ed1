"""A session indexed for replay. Keys are computed here, from the stored requests and today's policy."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from .calls import Call, Session
from .credentials import SECRET_PLACEHOLDER, RedactionRules
from .dialects import CHAT
from .footprints import Footprint
from .idempotency import retries
from .masks import Mask
from .matching import Key, conversation_key, named_key, request_key
from .messages import TRANSCRIPT, Request
from .operations import Operation
from .redaction import Redactor

Identify = Callable[[Request], Operation]


@dataclass(eq=False)
class Entry:
    """A recorded call under today's policy."""

    number: int
    """Its place in the session, from 1."""
    call: Call
    operation: Operation
    key: Key
    is_retry: bool = False
    """It repeats an earlier write's idempotency key, and so gets that write's answer."""
    is_inner: bool = False
    """It began and ended while a named tool was running. If that tool made it, a replay of the tool will not."""

    @property
    def can_be_served(self) -> bool:
        return self.call.reply is not None and self.call.source != "rejected" and not self.is_retry

    @property
    def is_write(self) -> bool:
        """A write that is known to have taken effect."""
        return self.can_be_served and self.call.changes_state and not self.call.failed

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.of(self.call.request, self.operation, self.call.reply)

    def __str__(self) -> str:
        return f"call {self.number} ({self.call.label})"


Index = dict[bytes, list[tuple[Entry, Key]]]


def make_entry(number: int, call: Call, operation: Operation, rules: RedactionRules) -> Entry:
    failed = call.failed and call.door == "in-process"  # the transcript itself marked it as an error
    failed |= call.reply is not None and operation.has_failed(call.reply)
    call = replace(call, effect=operation.effect, declared=operation.declared, failed=failed)
    call.tool = operation.tool or call.tool
    if call.request.upstream == TRANSCRIPT:
        return Entry(number, call, operation, conversation_key(call.request, CHAT, operation, rules))
    return Entry(number, call, operation, request_key(call.request, operation, rules))


class Recording:
    """Never changed once built, so any number of runs can share it."""

    def __init__(self, session: Session, calls: list[Call], identify: Identify, rules: RedactionRules) -> None:
        self.session = session
        self.rules = rules
        if rules != RedactionRules():  # the user's rules may be newer than the recording
            redactor = Redactor(session.salt, rules)
            calls = [replace(call, request=redactor.request(call.request)) for call in calls]
        self.entries = [make_entry(at, call, identify(call.request), rules) for at, call in enumerate(calls, 1)]
        retried = retries(entry.call for entry in self.entries)
        tool_running_until = 0.0
        for entry in self.entries:
            entry.is_retry, entry.is_inner = entry.call in retried, entry.call.ended < tool_running_until
            if entry.call.door in ("name", "mcp") and entry.operation.mcp != "housekeeping":
                tool_running_until = max(tool_running_until, entry.call.ended)
        self.writes = [entry for entry in self.entries if entry.is_write]
        self.index: Index = defaultdict(list)
        self._turns = [entry for entry in self.entries if entry.call.request.upstream == TRANSCRIPT]
        self._conversations: dict[tuple[Mask, ...], Index] = {}
        self.placeholders: set[str] = set()
        for entry in self.entries:
            request = entry.call.request
            self.placeholders.update(SECRET_PLACEHOLDER.findall(" ".join(entry.key.secrets.values())))
            if request.upstream != TRANSCRIPT:
                self.index[entry.key.digest].append((entry, entry.key))
            if (
                entry.operation.tool
                and request.tool_name is None
                and entry.call.kind == "tool"
                and not entry.operation.mcp
            ):
                key = named_key(entry.operation.tool, entry.operation.arguments(request), entry.operation, rules)
                self.index[key.digest].append((entry, key))

    def lookups(self, request: Request, operation: Operation) -> list[tuple[Key, Index]]:
        """The ways that a request can be found here, each a key and where to look for it."""
        lookups = [(request_key(request, operation, self.rules), self.index)]
        if self._turns and operation.kind == "model" and operation.dialect:
            key = conversation_key(request, operation.dialect, operation, self.rules)
            lookups.append((key, self._conversation_index(operation)))
        return lookups

    def _conversation_index(self, operation: Operation) -> Index:
        """A transcript belongs to no upstream, so it is masked as the upstream that asks for it."""
        if operation.masks not in self._conversations:
            index = self._conversations[operation.masks] = defaultdict(list)
            for entry in self._turns:
                key = (
                    conversation_key(entry.call.request, CHAT, operation, self.rules) if operation.masks else entry.key
                )
                index[key.digest].append((entry, key))
        return self._conversations[operation.masks]
