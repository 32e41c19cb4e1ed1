"""Which tool a request is, and what effect it has."""

from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

from ..recordings.calls import Call, Effect, Kind, Session
from ..recordings.dialects import CHAT, OTHER, Dialect, evident_dialect, hosted_tools, request_dialect, route_dialect
from ..recordings.http import mcp
from ..recordings.http.messages import EFFECT_HEADER, SAFE_METHODS, TOOLS, TRANSCRIPT, MessageCache, Request, header
from ..recordings.http.urls import nearest_base
from ..recordings.matching.masks import Mask
from ..recordings.matching.operations import Operation
from ..recordings.trees import dig
from .coding_agents import client_masks
from .config.presets import CATCH_ALLS
from .config.schema import Config, Tool, Upstream
from .config.toml_text import toml_path
from .match.mcp_requests import mcp_kind
from .match.readings import Readings
from .match.rules import MatchRule

_Match = tuple[str, Tool, MatchRule]
_STRENGTH: dict[Effect, int] = {"pure": 0, "read": 1, "write": 2}


class _Identified(NamedTuple):
    """What a request was found to be, under one configuration and one kind of upstream."""

    config: Config
    kind: Kind | None
    operation: Operation


_IDENTIFIED = MessageCache[_Identified]("operation")


def _under(upstream: Upstream, operation: Operation, first_masks: tuple[Mask, ...] = (), **changes: Any) -> Operation:
    """Return the operation with its upstream's settings added to its own."""
    if not (first_masks or upstream.ignore or upstream.match_headers or upstream.failure or any(changes.values())):
        return operation
    return replace(
        operation,
        masks=(*first_masks, *upstream.ignore, *operation.masks),
        match_headers=tuple(map(str.lower, upstream.match_headers)),
        failure=operation.failure or upstream.failure,
        **changes,
    )


@cache
def _pure_model_call(dialect: Dialect) -> Operation:
    return Operation("model", "pure", True, "it is a model call", dialect=dialect)


def _kind(seen: dict[str, Any]) -> Kind:
    return "model" if seen.get("kind") == "model" else "tool"


def _gives_way(writes: list[_Match], rules: list[_Match], readings: Readings) -> bool:
    """Whether only a preset's catch-all takes a request for a write, and a read names the request's very route."""
    exact = (rule for _, tool, rule in rules if tool.effect in ("read", "pure") and "*" not in rule.template)
    return all(name in CATCH_ALLS for name, _, _ in writes) and any(rule.always_matches(readings) for rule in exact)


def names_within(asked_as: str) -> tuple[str, str]:
    """Return a model's name for a tool, and that name without any MCP prefix.

    Clients offer an MCP tool to their model under a name such as `mcp__notes__erase`.
    """
    return asked_as, asked_as.rpartition("__")[2]


class Catalog:
    """Identifies requests and named tools, by the configuration's upstreams and tool tables."""

    def __init__(self, config: Config, remembered: Mapping[str, Upstream] | None = None) -> None:
        self.config = config
        self.upstreams = {**(remembered or {}), **config.upstreams}
        self.declared_keys = {name: each.record_keys for name, each in config.upstreams.items() if each.record_keys}
        tool_masks = ((name, mask) for name, tool in config.tools.items() for mask in tool.ignore)
        self._result_masks = tuple((name, mask) for name, mask in tool_masks if mask.path[0] == "result")
        self._mcp_endpoints: set[tuple[str, str]] = set()
        self._annotated: dict[tuple[str, str], str] = {}
        self._named = lru_cache(maxsize=1000)(self._identify_named)
        self._rules: dict[str | None, list[_Match]] = {}
        for name, tool in config.tools.items():
            self._rules.setdefault(tool.upstream, []).extend((name, tool, rule) for rule in tool.match)

    def knowing(self, session: Session) -> Self:
        """Return a catalog that also has a recording's unconfigured upstreams. They get no address to call."""
        remembered = {
            name: Upstream.model_construct({"env"}, kind=_kind(seen), env=seen.get("env"))
            for name, seen in session.upstreams.items()
        }
        return type(self)(self.config, remembered)

    def addresses(self) -> list[tuple[str, str]]:
        return [(name, upstream.url) for name, upstream in self.upstreams.items() if upstream.url]

    def locate(self, url: str) -> tuple[str, str] | None:
        """Return the upstream that a real address belongs to, and the path below it."""
        return nearest_base(self.addresses(), url)

    def rehome(self, session: Session, calls: list[Call]) -> list[Call]:
        """Move calls to an upstream that was configured, under another name, after they were stored."""
        for call in calls:
            request = call.request
            base = session.upstreams.get(request.upstream, {}).get("url")
            if base and request.upstream not in self.config.upstreams and (home := self.locate(base + request.path)):
                call.request = replace(request, upstream=home[0], path=home[1])
            if call.door == "mcp":
                self.note_mcp_endpoint(call.request.upstream, call.request.target)
        return calls

    def identify(self, request: Request) -> Operation:
        upstream = self.upstreams.get(request.upstream)
        kind = upstream.kind if upstream else None
        known = _IDENTIFIED.get(request)
        if known and known.config is self.config and known.kind == kind:
            return known.operation
        operation = self._identify(request)
        if not operation.mcp:  # a server's annotations may be yet to come
            _IDENTIFIED.put(request, _Identified(self.config, kind, operation))
        return operation

    def _identify(self, request: Request) -> Operation:
        if request.upstream == TOOLS:
            return self.named(request.tool_name or "", own_effect=header(request.headers, EFFECT_HEADER))
        if request.upstream == TRANSCRIPT:
            return replace(_pure_model_call(CHAT), result_masks=self._result_masks)
        upstream = self.upstreams.get(request.upstream) or Upstream()
        operation = self._judge(Readings(request), upstream)
        if operation.dialect is None:
            # Tool calls can also come from a model's other routes, and from an API that we do not know.
            operation = replace(
                operation,
                dialect=OTHER if upstream.kind == "model" else evident_dialect(request),
                may_hide_tool_calls=upstream.may_be_a_model and not operation.mcp,
            )
        own_masks = client_masks(request) if operation.kind == "model" else ()
        return _under(upstream, operation, own_masks, result_masks=self._result_masks)

    def named(self, name: str, upstream_name: str | None = None, own_effect: str = "") -> Operation:
        """Identify a tool by its name: imported, in-process, hosted by a provider, or on that MCP upstream.

        `own_effect` is what the tool says of itself. The configuration can make it stronger, never weaker.
        """
        return self._named(name, upstream_name, own_effect)

    def _identify_named(self, name: str, upstream_name: str | None, own_effect: str) -> Operation:
        tools = self.config.tools
        tables = self.tables_named(name)
        if upstream_name:
            tables = [table for table in tables if tools[table].upstream in (None, upstream_name)]
        deciding = max(filter(self._effect, tables), key=self._strength, default=None)
        effect = cast(Effect, own_effect) if own_effect in _STRENGTH else None
        if effect and (deciding is None or _STRENGTH[effect] > self._strength(deciding)):
            operation = Operation("tool", effect, True, "it declares so itself", name)
        elif deciding:
            operation = self._declared_by(deciding, name, f"[{toml_path('tools', deciding)}] declares it")
        elif name in mcp.TASK_READS:
            operation = Operation("tool", "read", True, "it only asks after a task that a call has begun", name)
        else:
            operation = Operation("tool", "write", False, "no policy declares its effect", name)
        operation = self._with_settings(operation, sorted(tables, key=lambda table: table != deciding))
        home = tools[deciding].upstream if deciding and not upstream_name else None
        return _under(self.upstreams[home], operation) if home else operation

    def note_mcp_endpoint(self, upstream_name: str, target: str) -> None:
        self._mcp_endpoints.add((upstream_name, target))

    def note_annotations(self, upstream_name: str, tools: list[mcp.Message]) -> None:
        """Note which tools an MCP server marks as read-only, if the configuration trusts its word."""
        if (upstream := self.upstreams.get(upstream_name)) and upstream.trust_annotations:
            hints = {(upstream_name, tool["name"]): dig(tool, "annotations", "readOnlyHint") is True for tool in tools}
            self._annotated |= {key: "read" if is_read else "write" for key, is_read in hints.items()}

    def tables_named(self, name: str) -> list[str]:
        """Return the tool tables that cover a name: the one of that very name first, then the globs that match."""
        globs = [table for table in self.config.tools if table != name and fnmatchcase(name, table)]
        return [name, *globs] if name in self.config.tools else globs

    def setting(self, operation: Operation, key: str) -> Any:
        """Return a key's value from the first of the operation's tool tables that has it."""
        values = (getattr(self.config.tools[table], key) for table in operation.rules)
        return next((value for value in values if value is not None), None)

    def upstream_of(self, operation: Operation, called_at: str) -> str:
        """Return the upstream that a call is for. A tool called by name belongs to the one that its table names."""
        return (self.setting(operation, "upstream") or TOOLS) if called_at == TOOLS else called_at

    def simulator(self, operation: Operation, called_at: str) -> Path | None:
        """Return the simulator that a call's tool tables name, or else its upstream's."""
        upstream = self.config.upstreams.get(self.upstream_of(operation, called_at))
        return self.setting(operation, "simulator") or (upstream and upstream.simulator)

    def hosted_writes(self, request: Request, dialect: Dialect) -> list[str]:
        """Return the tools that a model request lets the provider run, and that are not declared harmless."""
        hosted = dict.fromkeys(hosted_tools(dialect, request))
        return [name for name in hosted if self.named(name).effect == "write"]

    def links(self, asked_as: str, call: Call) -> bool:
        """Whether the model's tool of this name is carried out by this call, by name or by `via`."""
        vias = {via for table in self.tables_named(asked_as) for via in self.config.tools[table].via}
        return (call.tool or "/") in names_within(asked_as) or not vias.isdisjoint({call.tool, call.request.upstream})

    def _effect(self, table: str) -> Effect | None:
        """Return a table's effect. One that only adjusts matching or allows a tool in process declares none."""
        tool = self.config.tools[table]
        if tool.effect:
            return tool.effect
        return "write" if tool.match or tool.stub or tool.function or tool.on_miss is not None else None

    def _strength(self, table: str) -> int:
        return _STRENGTH[self._effect(table) or "write"]

    def _declared_by(self, table: str, tool: str, reason: str) -> Operation:
        return Operation("tool", self._effect(table) or "write", True, reason, tool)

    def _with_settings(self, operation: Operation, tables: list[str]) -> Operation:
        operation = replace(operation, rules=tuple(tables))
        masks = tuple(mask for table in tables for mask in self.config.tools[table].ignore)
        return replace(operation, masks=masks, failure=self.setting(operation, "failure"))

    def _matched(self, matches: list[_Match], readings: Readings) -> Operation:
        def rank(match: _Match) -> tuple[int, bool, tuple[int, int]]:
            _, tool, rule = match
            return _STRENGTH[tool.effect or "write"], rule.always_matches(readings), rule.specificity

        name, _, rule = max(matches, key=rank) if len(matches) > 1 else matches[0]
        operation = self._declared_by(name, name, f"it matches {rule.text!r} of [{toml_path('tools', name)}]")
        return replace(self._with_settings(operation, self.tables_named(name)), path_template=rule.path)

    def _judge(self, readings: Readings, upstream: Upstream) -> Operation:
        request = readings.request
        rules = self._rules.get(request.upstream, [])
        writes = [each for each in rules if each[1].effect in ("write", None) and each[2].may_match(readings)]
        if writes and not _gives_way(writes, rules, readings):
            return self._matched(writes, readings)
        is_known = (request.upstream, request.target) in self._mcp_endpoints
        if upstream.kind == "tool" and (kind := mcp_kind(readings, upstream.url or "", is_known=is_known)):
            if mcp.message_of(request).get("method") == "initialize":
                self.note_mcp_endpoint(request.upstream, request.target)
            if (name := mcp.tool_name(mcp.message_of(request))) is None:
                return Operation("tool", "read", True, "it is MCP's own housekeeping", mcp=kind)
            own_effect = self._annotated.get((request.upstream, name), "")
            return replace(self.named(name, request.upstream, own_effect), mcp=kind)
        if upstream.kind == "model":
            dialect = request_dialect(request)
        else:
            dialect = evident_dialect(request) if upstream.may_be_a_model else None
        if readings.doubt:
            return Operation("tool", "write", False, readings.doubt, dialect=dialect)
        if dialect and len({route_dialect(m, path) for m in readings.methods for path in readings.paths}) == 1:
            return self._model_call(request, dialect)
        if readings.has_mutation:
            return Operation("tool", "write", False, "it carries a GraphQL mutation")
        reads = [each for each in rules if each not in writes and each[2].always_matches(readings)]
        if dialect is None and reads:
            return self._matched(reads, readings)
        if upstream.safe_methods and readings.methods <= SAFE_METHODS:
            return Operation("tool", "read", True, f"[{toml_path('upstreams', request.upstream)}] has safe_methods")
        if near := next((each for each in rules if each[2].may_match(readings)), None):
            reason = f"it is close to {near[2].text!r}, but a server could read it as something else"
        elif upstream.kind == "model":
            reason = "it is not an inference, embedding, token-counting or listing route"
        else:
            reason = "no policy declares it"
        return Operation("tool", "write", False, reason, dialect=dialect)

    def _model_call(self, request: Request, dialect: Dialect) -> Operation:
        if hosted := self.hosted_writes(request, dialect):
            reason = f"it lets the provider act through {', '.join(hosted)}, which no policy declares a read"
            return Operation("model", "write", True, reason, dialect=dialect)
        return _pure_model_call(dialect)
