"""Write one session's calls to the store: redacted, read for model and usage, and tied to the model's tool calls."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from ...policies.catalog import Catalog
from ...recordings.calls import Call, Session
from ...recordings.conversations.linking import PendingToolCalls, Settled
from ...recordings.dialects import Completion, ToolCall, request_turns
from ...recordings.http.messages import Chunk, MessageCache, Reply, Request
from ...recordings.matching.operations import Operation
from ...recordings.redaction.redactor import Redactor
from ...recordings.store.store import Store
from .backlog import SecretBacklog
from .committer import Committer

_VAULT_STATES = MessageCache[bytes]("vault state")
"""The vault's state when an open call's request was redacted.

If a secret is learned before the call is saved, the request is redacted again.
"""


class Journal:
    """Redacts and stores one session's calls, and links them to the tool calls that asked for them."""

    def __init__(
        self,
        store: Store,
        session: Session,
        catalog: Catalog,
        environ: Mapping[str, str],
        committer: Committer | None = None,
        *,
        is_kept: bool = True,
        is_lost: bool = False,
    ) -> None:
        """Start a session's journal.

        With no `committer`, calls are written when it closes.
        """
        self._committer = committer
        self.is_kept = is_kept
        self.is_lost = is_lost
        """It was to be kept, but the store failed when it began."""
        self.store = store
        self.session = session
        self.catalog = catalog
        self.redactor = Redactor(session.salt, catalog.config.redaction_rules(), environ)
        self._tool_calls = PendingToolCalls(catalog.links)
        self._upstreams_seen: set[str] = set()
        self._replies_counted: set[str] = set()
        self._saves = 0
        # Apart, so that a server's stream of cookies cannot delay the wiping of a value that the agent has just used.
        self._sent_secrets, self._received_secrets = SecretBacklog(), SecretBacklog()

    def open(self, request: Request, operation: Operation, started: float) -> Call:
        """Return a new call that is safe to store, and not stored yet."""
        call = operation.new_call(self.redactor.request(request))
        call.started = call.ended = started
        self._scrub_when_due(self._sent_secrets)
        _VAULT_STATES.put(call.request, self.redactor.vault.state)
        self._note_upstream(call.request)
        return call

    def prepare(self, call: Call) -> None:
        """Begin to store a call while its upstream is working, so that the reply waits less."""
        if self.is_kept:
            self.store.prepare_call(self.session, call)

    def settle_tool_calls(self, request: Request, operation: Operation, now: float) -> list[Settled]:
        """Take in the tool results in a redacted model request. Returns the tools that ran inside the agent."""
        if not self._tool_calls or operation.kind != "model" or operation.dialect is None:
            return []
        settled = self._tool_calls.settle(request_turns(operation.dialect, request), now)
        for linked in (each.call for each in settled if not each.is_new):
            self._resave(linked)
        return [each for each in settled if each.is_new]

    def save_in_process(self, call: Call) -> Operation:
        """Store a tool that ran inside the agent, and return what it is."""
        tool = self.catalog.identify(call.request)
        call.effect = tool.effect
        call.declared = tool.declared
        call.source = "recorded" if self.session.mode == "import" else "live"
        assert call.reply is not None
        self.set_reply(call, tool, call.reply)
        self._resave(call)
        return tool

    def set_reply(self, call: Call, operation: Operation, reply: Reply) -> None:
        call.reply = self.redactor.reply(reply, from_model=call.kind == "model")
        call.failed |= operation.has_failed(reply)

    def append(self, call: Call, chunks: list[Chunk]) -> None:
        assert call.reply is not None
        content_type = call.reply.content_type
        from_model = call.kind == "model"
        redacted = [self.redactor.chunk(each, content_type, from_model=from_model) for each in chunks]
        if not self.is_kept:
            call.reply.chunks += redacted
        else:
            self.store.queue_chunks(self.session, call, redacted)
            self._flush_soon()

    @property
    def has_pending_tool_calls(self) -> bool:
        return bool(self._tool_calls)

    @property
    def pending_tool_calls(self) -> list[ToolCall]:
        return self._tool_calls.tool_calls

    def asked(self, call: Call, tool_calls: list[ToolCall], held: Collection[int] = ()) -> None:
        """Note what a reply asks for. The agent never hears of the tool calls at the positions `held`."""
        self.redactor.heard_from_model([tool_call.arguments for tool_call in tool_calls])
        if passed := [tool_call for position, tool_call in enumerate(tool_calls) if position not in held]:
            self._tool_calls.asked(passed, call)

    def forget_tool_calls(self) -> None:
        """Drop the pending tool calls, as for proposals, which nothing will carry out."""
        self._tool_calls = PendingToolCalls(self.catalog.links)

    def save(self, call: Call) -> None:
        """Queue a call to be written in a moment. Where that must come before anything else, await `commit`."""
        if _VAULT_STATES.get(call.request) not in (None, self.redactor.vault.state):
            call.request = self.redactor.request(call.request)
        if self.is_kept:
            self.store.queue_call(self.session, call)
            self._saves += 1
            self._flush_soon()
        elif self.is_lost:
            self.store.dropped.add([call])

    async def commit(self) -> None:
        """Wait until all that was saved is on disk. Raises StoreError, unless the user chose to keep serving."""
        if self._committer and self.is_kept:
            await self._committer.now(self.session)

    def finish(self, call: Call, completion: Completion | None = None) -> None:
        """Save a call that has ended, with its model and usage if it is a model call."""
        if completion and call.kind == "model":
            call.model = completion.model or call.model
            call.usage = completion.usage or call.usage
            if call.request.method == "GET" and completion.id in self._replies_counted:
                call.usage = None  # fetching a reply again uses no tokens
            elif call.usage and completion.id:
                self._replies_counted.add(completion.id)
        self.save(call)
        self._scrub_when_due(self._received_secrets)
        if call.kind == "tool":
            self._tool_calls.saw(call)

    def mend_split_secrets(self, call: Call) -> None:
        """Redact a streamed reply again as one piece, and store it again if that finds more.

        A stream with no framing may have carried a secret in two pieces, which only the whole shows.
        """
        if call.reply is None or len(call.reply.chunks) < 2:
            return
        whole = replace(call.reply, chunks=[Chunk(call.reply.chunks[-1].at, call.reply.body)])
        if (redacted := self.redactor.reply(whole, from_model=call.kind == "model")) != whole:
            call.reply = redacted
            self.save(call)
            self.when_store_is_free(partial(self.store.purge, self.session))

    def save_session(self) -> None:
        if self._committer is None:
            self.store.update_session(self.session)
        elif self.is_kept:
            self._committer.save_session(self.session)

    def when_store_is_free(self, chore: Callable[[], object]) -> None:
        """Do some work on the store, after all that was saved: at once, unless another process holds its lock."""
        if self._committer is None:
            chore()
        elif self.is_kept:
            self._committer.do(self.session, chore)

    def close(self) -> list[ToolCall]:
        """Write what is left. Returns the tool calls that have neither a result nor a call."""
        linked, unlinked = self._tool_calls.close()
        for call in linked:
            self._resave(call)
        self._scrub(self._sent_secrets.rest() + self._received_secrets.rest())
        if self._committer is None:
            self.store.save_calls(self.session, [])
        self.save_session()
        return unlinked

    def _flush_soon(self) -> None:
        if self._committer:
            self._committer.soon(self.session)

    def _resave(self, call: Call) -> None:
        """Save a call, redacted again, since more secrets may be known by now."""
        call.request = self.redactor.request(call.request)
        if call.reply:
            call.reply = self.redactor.reply(call.reply, from_model=call.kind == "model")
        self.save(call)

    def _scrub_when_due(self, backlog: SecretBacklog) -> None:
        if backlog.waiting or self.redactor.vault.has_news:
            self._scrub(backlog.due(self.redactor.vault.take_news(), self._saves))

    def _scrub(self, news: list[bytes]) -> None:
        """Take newly learned secrets out of the calls that are already stored.

        A value may give no sign of being a credential until it is used as one.
        """
        if news:
            self.when_store_is_free(partial(self._take_out, news))

    def _take_out(self, secrets: list[bytes]) -> None:
        if self.store.holds(self.session, secrets):
            saves = self._saves  # saving a call again must not pay for more searches
            for call in self.store.calls(self.session):
                self._resave(call)
            self._saves = saves
            self.store.purge(self.session)

    def _note_upstream(self, request: Request) -> None:
        name = request.upstream
        session = self.session
        if name in self._upstreams_seen:
            return
        if upstream := self.catalog.upstreams.get(name):
            url = upstream.url and self.redactor.url(upstream.url)
            session.upstreams.setdefault(name, {"url": url, "kind": upstream.kind, "env": upstream.env})
            if session.recording is None:  # a run's own keys are stand-ins for its recording's
                session.callers.setdefault(name, self.redactor.fingerprint(request))
            self.save_session()
        self._upstreams_seen.add(name)
