"""Which sources may answer a call in a mode, and whether it may go live."""

from dataclasses import dataclass
from typing import Literal

from ..recordings.calls import INVENTING_SOURCES
from ..recordings.errors import UsageError, did_you_mean
from ..recordings.messages import Request
from ..recordings.operations import Operation
from .catalog import Catalog
from .config import Upstream

Mode = Literal["record", "replay", "emulate", "shadow", "sandbox"]
MODES: tuple[Mode, ...] = ("record", "replay", "emulate", "shadow")

_DEFAULT_ON_MISS = {
    "replay": (),
    "emulate": ("borrowed", "derived", "emulated"),
    "shadow": ("derived", "emulated", "stubbed"),
}


@dataclass(frozen=True)
class Permit:
    """Leave to send one request to one address. Only `Policy.decide` makes one, and egress sends nothing else."""

    request: Request
    upstream: Upstream


@dataclass(frozen=True)
class Decision:
    sources: tuple[str, ...]
    """To try in order. None at all is a refusal."""
    permit: Permit | None = None


@dataclass(frozen=True)
class Policy:
    catalog: Catalog
    mode: Mode
    live: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.mode == "sandbox":
            raise UsageError("Sandbox mode needs a replica, and this version cannot make one. Use replay or emulate.")
        for name in sorted(self.live - {"model", "reads"}):
            if not self.catalog.tables_named(name):
                hint = did_you_mean(name, ["model", "reads", *self.catalog.config.tools])
                raise UsageError(
                    f"--live {name}: it must be `model`, `reads`, or a tool that is declared a read or pure.{hint}"
                )
            if self.catalog.named(name).effect == "write":
                raise UsageError(
                    f"--live {name}: that tool is a write, and only record mode sends writes. Drop the flag."
                )

    @property
    def replays(self) -> bool:
        return self.mode not in ("record", "shadow")

    @property
    def model_is_live(self) -> bool:
        return not self.replays or "model" in self.live

    @property
    def reads_are_live(self) -> bool:
        return not self.replays or bool(self.live - {"model"}) or self.may_use("live")

    @property
    def anything_is_live(self) -> bool:
        return self.model_is_live or self.reads_are_live

    @property
    def may_invent(self) -> bool:
        return any(map(self.may_use, INVENTING_SOURCES))

    def may_use(self, source: str) -> bool:
        named = any(source in (tool.on_miss or ()) for tool in self.catalog.config.tools.values())
        return self.mode != "record" and (named or source in _DEFAULT_ON_MISS[self.mode])

    def on_miss(self, operation: Operation) -> tuple[str, ...]:
        if (chosen := self.catalog.setting(operation, "on_miss")) is not None:
            return tuple(chosen)
        # Echoing its arguments can stand for a write's receipt, but not for what a read would find.
        default = [each for each in _DEFAULT_ON_MISS[self.mode] if each != "stubbed" or operation.effect == "write"]
        return ("function", *default) if default and self.catalog.setting(operation, "function") else tuple(default)

    def decide(self, request: Request, operation: Operation, *, caller_runs: bool = False) -> Decision:
        """With `caller_runs`, going live means that the caller runs the tool itself."""
        sources = self._sources(request, operation, has_address=caller_runs or request.tool_name is None)
        # Whatever the sources say, this one line is what keeps a write from leaving.
        may_go_live = "live" in sources and (self.mode == "record" or operation.effect != "write")
        upstream = self.catalog.upstreams.get(request.upstream) or Upstream()
        return Decision(sources, Permit(request, upstream) if may_go_live and (caller_runs or upstream.url) else None)

    def _sources(self, request: Request, operation: Operation, *, has_address: bool) -> tuple[str, ...]:
        recorded = ("recorded",) if self.replays else ()
        if self.mode == "record":
            return ("live",)
        if operation.kind == "model":
            if not self.model_is_live:
                return recorded
            return () if operation.effect == "write" else ("live",)
        if operation.mcp == "housekeeping":
            return self._housekeeping_sources(request)
        if not operation.declared:
            return recorded
        on_miss = self.on_miss(operation)
        if operation.effect == "write":
            return (*recorded, *(source for source in on_miss if source != "live"))
        if has_address and (self.mode == "shadow" or "reads" in self.live or operation.tool in self.live):
            return ("live",)
        return (*recorded, *on_miss)

    def _housekeeping_sources(self, request: Request) -> tuple[str, ...]:
        """A server that is to answer any tool live needs its handshake. On stdio, the shim sees to that in a replay."""
        if request.method == "DELETE":  # it only ends a session, but no DELETE leaves on the word of a header
            return ("housekeeping",)
        if not self.replays or (self.reads_are_live and self.catalog.upstreams[request.upstream].url):
            return ("live",)
        return ("housekeeping",) if request.method == "GET" else ("recorded", "housekeeping")
