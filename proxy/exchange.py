"""The seam between the doors, the engine and the sources."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Protocol

from ..policies.policy import Decision
from ..recordings.calls import Call, Source, State
from ..recordings.messages import Headers, Reply, Request
from ..recordings.misses import Miss
from ..recordings.operations import Operation
from .addresses import ProxyAddress
from .run import Run

Runner = Callable[[], Awaitable[Reply]]
"""Has the caller run a tool that only it can run."""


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
    source: Source
    reply: Reply
    state: State = "complete"
    rest: AsyncIterator[list[bytes]] | None = None
    """A live stream's events, in the batches that they arrive in. May raise Broken."""
    repeated: bool = False
    note: str | None = None
    accuracy: float | None = None
    is_wire: bool = False
    """It is in the caller's protocol already. Otherwise an MCP caller needs it wrapped."""


@dataclass(slots=True)
class Exchange:
    run: Run
    request: Request
    """As the agent sent it. The call holds it redacted."""
    call: Call
    operation: Operation
    decision: Decision
    address: ProxyAddress
    runner: Runner | None
    resources: AsyncExitStack | None = None
    objection: str | None = None
    """Why the request could not be rewritten."""
    miss: Miss | None = None
    was_sent: bool = False

    @property
    def cleanup(self) -> AsyncExitStack:
        """Unwound when the call has ended. Most need none."""
        self.resources = self.resources or AsyncExitStack()
        return self.resources


class AnswerSource(Protocol):
    async def answer(self, exchange: Exchange) -> Answer:
        """Raises NoAnswer to pass the call on to the next source."""
        ...
