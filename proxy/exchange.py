"""The seam between the doors, the engine and the sources."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Protocol

from ..policies.policy import Decision
from ..recordings.calls import Call, Source, State
from ..recordings.dialects import Completion, ToolCall
from ..recordings.http.messages import Headers, Reply, Request
from ..recordings.matching.misses import Miss
from ..recordings.matching.operations import Operation
from ..recordings.matching.recording import Entry
from .addresses import ProxyAddress
from .collector import Collector, Runner
from .refusals import Refusal
from .runs.run import Run


class Client(Protocol):
    """The agent's end of one call, as a door offers it."""

    address: ProxyAddress
    runner: Runner | None

    async def reply(self, status: int, headers: Headers, body: bytes) -> None: ...

    async def begin(self, status: int, headers: Headers) -> None: ...

    async def send(self, data: bytes) -> None: ...

    def cut(self) -> None:
        """Break the connection, so that the client sees that the reply is not whole."""


class Broken(Exception):
    """A live reply stopped short."""


@dataclass(slots=True)
class Answer:
    """A source's reply to a call, with the labels that are stored with it."""

    source: Source
    reply: Reply
    state: State = "complete"
    rest: AsyncIterator[list[bytes]] | None = None
    """A live stream's events, in the batches that they arrive in. May raise Broken."""
    repeated: bool = False
    note: str | None = None
    accuracy: float | None = None
    text_block: str | None = None
    """What an MCP result shows as text beside this reply's value, where that is not simply the value."""
    is_wire: bool = False
    """It is in the caller's protocol already. Otherwise an MCP caller needs it wrapped."""


@dataclass(slots=True)
class Hold:
    """The state of holding for one model call, whose reply may be kept from the agent to have its tool calls held."""

    collector: Collector
    """Gets a reply that is kept."""
    turns: int
    """How many hidden turns the agent's request has taken so far."""
    is_rebuilt: bool
    follows: Request | None
    """The recorded request that stands for this one, if the recording is to answer."""
    offered: list[str] | None
    """The only tools that the agent can run, if the model is being offered others."""
    positions: list[int] = field(default_factory=list)
    """The positions of the calls to hold, once the reply has been judged."""

    @property
    def is_kept(self) -> bool:
        return bool(self.turns or self.positions)


@dataclass(frozen=True, slots=True)
class Requested:
    """The origin of a tool call that came out of a model's conversation, and not through a door."""

    tool_call: ToolCall
    own_result: Call | None = None
    """What the agent got by running it. A held call has none."""
    is_sound: bool = True
    """If not, the agent would have turned it down, so no success is made up for it."""


@dataclass(slots=True)
class Exchange:
    """All that is known about one call on its way through the engine."""

    run: Run
    request: Request
    """As the agent sent it. The call holds it redacted."""
    call: Call
    operation: Operation
    decision: Decision
    address: ProxyAddress
    runner: Runner | None
    resources: ExitStack | None = None
    objection: Refusal | None = None
    """Why no source may be asked: the request could not be rewritten, or the run has been stopped."""
    hold: Hold | None = None
    requested: Requested | None = None
    miss: Miss | None = None
    entry: Entry | None = None
    """The recorded call that answered it."""
    completion: Completion | None = None
    was_sent: bool = False

    @property
    def cleanup(self) -> ExitStack:
        """A stack that is unwound when the call has ended. It is made on first use, since most calls need none."""
        self.resources = self.resources or ExitStack()
        return self.resources


class Serve(Protocol):
    """The signature of `Engine.serve`, for code that the engine itself imports."""

    async def __call__(
        self,
        run: Run,
        request: Request,
        client: Client,
        *,
        hold: Hold | None = None,
        requested: Requested | None = None,
    ) -> Exchange:
        """Take one call through the policy and the sources, store it, and send its answer."""
        ...


class AnswerSource(Protocol):
    """One of the sources that the engine tries in order."""

    async def answer(self, exchange: Exchange) -> Answer:
        """Answer the call, or raise NoAnswer to pass it on to the next source."""
        ...
