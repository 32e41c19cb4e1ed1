"""The sources that answer without the real upstream."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from ..emulator.history import History
from ..emulator.llm import ModelEmulator
from ..emulator.questions import NoAnswer
from ..emulator.stubs import stub_reply
from ..policies.catalog import Catalog
from ..recordings.conversations import completion_of
from ..recordings.messages import TRANSCRIPT
from ..recordings.misses import Miss
from ..recordings.store import Store
from ..recordings.trees import as_dict
from .exchange import Answer, Exchange
from .run import Run


class Recorded:
    async def answer(self, exchange: Exchange) -> Answer:
        playback, request, dialect = exchange.run.playback, exchange.call.request, exchange.operation.dialect
        assert playback is not None
        hit = playback.take(request, exchange.operation)
        if isinstance(hit, Miss):
            exchange.miss = hit
            raise NoAnswer(hit.explanation)
        call, reply = hit.entry.call, hit.reply
        if call.request.upstream == TRANSCRIPT and dialect:
            reply = dialect.render(completion_of(call), as_dict(request.content.value))
            if reply is None:
                raise NoAnswer("an imported turn can be served only as OpenAI chat or Anthropic messages")
        # An invented answer keeps its label.
        return Answer("recorded" if call.source == "live" else call.source, reply, call.state, repeated=hit.repeated)


class Stubbed:
    async def answer(self, exchange: Exchange) -> Answer:
        run = exchange.run
        stub = run.policy.catalog.setting(exchange.operation, "stub")
        question = replace(exchange.question, request=exchange.request)  # the agent gets its own values back
        return Answer("stubbed", stub_reply(question, stub, serial=run.summary.sources["stubbed"]))


class Emulated:
    def __init__(self, store: Store, catalog: Catalog, environ: Mapping[str, str]) -> None:
        self._store = store
        self._model = catalog.config.emulator and ModelEmulator(catalog.config.emulator, environ)
        self._history = lru_cache(maxsize=8)(self._load_history)

    async def close(self) -> None:
        if self._model:
            await self._model.close()

    async def answer(self, exchange: Exchange) -> Answer:
        if self._model is None:
            raise NoAnswer("the configuration has no [emulator]")
        question = exchange.question
        description = exchange.run.policy.catalog.setting(exchange.operation, "description")
        examples = self._history(exchange.run).examples(question)
        return Answer("emulated", await self._model.reply(question, description, examples))

    def _load_history(self, run: Run) -> History:
        sessions = [
            (each, self._store.calls(each, kind="tool")) for each in self._store.real_sessions(run.session.family)
        ]
        if run.playback and run.playback.recording.session.id is None:  # replayed from a file
            recording = run.playback.recording
            sessions.append((recording.session, [entry.call for entry in recording.entries]))
        return History(run.policy.catalog, sessions)
