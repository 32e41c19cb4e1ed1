"""Draft a policy from recordings and OpenAPI files. It errs toward `write`, and the user has the last word."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..recordings.calls import RESERVED_NAMES, Call, Effect, Recorded
from ..recordings.conversations.rounds import ToolRounds
from ..recordings.conversations.steering import Steering, steering_tools
from ..recordings.dialects import route_dialect
from ..recordings.files import FileError, json_or_yaml
from ..recordings.http import mcp
from ..recordings.http.messages import SAFE_METHODS, TOOLS, Request, header
from ..recordings.matching.footprints import singular
from ..recordings.matching.keys import METHOD_OVERRIDES
from ..recordings.redaction.credentials import PLACEHOLDER
from ..recordings.trees import as_dict, as_text, dicts, dig, words
from ..recordings.verbs import READ_VERBS, WRITE_VERBS, is_named_as_read
from .catalog import Catalog
from .config.tables import check_url
from .config.toml_text import literal_glob, toml_comment, toml_path, toml_string, toml_value
from .match.readings import Readings
from .match.rules import literal_path, literal_value
from .openapi import success_of

_ID_SEGMENT = re.compile(r"(?!v\d+(?:[a-z]+\d*)?$)(?:.*\d.*|.*@.*)")
_RPC_NAME = re.compile(r"[a-z]+[A-Z]\w+|[\w.]+\.(?!json$|xml$|csv$|html$|txt$|pdf$)\w+")
_OPENAPI_METHODS = ("get", "head", "options", "post", "put", "patch", "delete")
_HEADING = """\
# A draft. Read each effect before you use it: a tool marked "read" or "pure" is sent to the
# real system in shadow mode, and runs inside the agent in every mode."""


@dataclass
class ToolDraft:
    """A proposed tool table, with the reason for its effect."""

    name: str
    effect: Effect
    why: str
    upstream: str | None = None
    match: str | None = None
    calls: int = 0
    is_mcp: bool = False
    via: str | None = None
    status: int | None = None
    reply_schema: dict[str, Any] | None = None
    """The status and the shape of a success, as an OpenAPI file has them."""


@dataclass
class Draft:
    """The upstream and tool tables that are proposed for a configuration."""

    upstreams: dict[str, dict[str, Any]] = field(default_factory=dict)
    tools: list[ToolDraft] = field(default_factory=list)

    def toml(self) -> str:
        blocks = [_HEADING] if self.tools else ["# Nothing to add: the policy covers every call that was looked at."]
        for name, settings in self.upstreams.items():
            lines = [f"{key} = {toml_string(value)}" for key, value in settings.items() if value]
            blocks.append("\n".join([f"[{toml_path('upstreams', name)}]", *lines]))
        for tool in self.tools:
            lines = [f"[{toml_path('tools', tool.name)}]" + (f"  # {tool.calls} recorded" if tool.calls else "")]
            if tool.upstream and tool.match:
                lines += [f"upstream = {toml_string(tool.upstream)}", f"match = {toml_string(tool.match)}"]
            lines.append(f'effect = "{tool.effect}"  {toml_comment(tool.why)}')
            if tool.via:
                lines.append(f"via = {toml_string(tool.via)}  # lets the agent run it: check that it does nothing else")
            if tool.status not in (None, 200):
                lines.append(f"stub = {{ status = {tool.status} }}")
            if tool.reply_schema:
                lines.append(f"reply_schema = {toml_value(tool.reply_schema)}")
            blocks.append("\n".join(lines))
        return "\n\n".join(blocks) + "\n"


def _guess(method: str, name: str, *, is_selected: bool = False) -> tuple[Effect, str]:
    """Guess a request's effect, and say why. `name` is the part of the request that says what it does."""
    writes = WRITE_VERBS.intersection(words(name))
    reads = READ_VERBS.intersection(words(name))
    if method in SAFE_METHODS:
        if writes and words(name)[0] not in READ_VERBS:
            return "write", f"a {method}, but {min(writes)!r} suggests that it changes something"
        if not reads and (is_selected or _RPC_NAME.fullmatch(name)):
            return "write", f'a {method}, but of a named operation: make it "read" if you are sure'
        return "read", f"a {method}"
    if method == "POST" and reads and not writes:
        return "write", f'a POST, though {min(reads)!r} suggests a read: make it "read" if you are sure'
    return "write", f"a {method}"


def _template(path: str) -> tuple[str, list[str]]:
    """Return the path with its ids as parameters, and its other segments."""
    segments = []
    fixed = []
    for segment in (path or "/").split("/"):
        if _ID_SEGMENT.fullmatch(unquote(segment)) or PLACEHOLDER.search(segment):
            entity_type = singular("_".join(words(fixed[-1]))) if fixed else ""
            name = f"{entity_type}_id".lstrip("_")
            segment = f"{{{name}}}" if f"{{{name}}}" not in segments else f"{{{name}{len(segments)}}}"
        elif segment:
            fixed.append(unquote(segment))
            segment = literal_path(segment)
        segments.append(segment)
    return "/".join(segments), fixed


def _selector(request: Request) -> tuple[str, str] | None:
    """Find the field that picks the operation where the path does not, and its value."""
    for name in ("x-amz-target", "soapaction", *METHOD_OVERRIDES):
        if value := header(request.headers, name):
            return f"header.{name}", value
    for place, fields in (("query", request.query_fields), ("body", as_dict(request.content.value))):
        names = ["Action", "_method"]
        if "jsonrpc" in fields:
            names.append("method")
        if place == "query":
            names.append("action")
        for name in names:
            if value := as_text(fields.get(name)):
                return f"{place}.{name}", value
    return None


def _http_tool(call: Call) -> ToolDraft:
    request = call.request
    template, fixed = _template(request.path)
    readings = Readings(request)
    verb = "" if template.endswith("}") or not fixed else fixed[-1]
    tests = []
    name = "_".join([request.method, *(part for part in fixed if not re.fullmatch(r"api|v\d\w*", part))])
    if template.endswith("}"):
        name = singular(name)
    effect, why = _guess(request.method, verb)
    if (operations := readings.graphql) and len(operations) == 1 and (operation := operations[0]):
        name = "_".join(operation.fields[:2]) or operation.type
        tests = [f"graphql.type={operation.type}", f"graphql.field={'|'.join(sorted(set(operation.fields)))}"]
        effect = "read" if operation.type == "query" else "write"
        why = f"a GraphQL {operation.type}"
    elif selector := _selector(request):
        selecting_field, value = selector
        tests = [f"{selecting_field}={literal_value(value)}"]
        action = value.rpartition(".")[2]
        if readings.overrides:
            name = f"{action}_{name}"
            effect, why = "write", f"it stands for {action}"
        else:
            name = action
            effect, why = _guess(request.method, action, is_selected=True)
    quoted = (shlex.quote(test) if re.search(r"[\s'\"\\]", test) else test for test in tests)
    match = " ".join([request.method, template, *quoted])
    # Named as the model knows it, the table also links the model's tool to this route.
    name = literal_glob(call.asked_as or "") or "_".join(words(name))
    return ToolDraft(name, effect, why, request.upstream, match)


def _named_tool(name: str) -> ToolDraft:
    if is_named_as_read(name):
        return ToolDraft(literal_glob(name), "read", "runs inside the agent; guessed from its name alone, so check")
    return ToolDraft(
        literal_glob(name), "write", 'runs inside the agent; make it "read" or "pure" if it changes nothing'
    )


def _steering_tool(name: str, steering: Steering) -> ToolDraft:
    if steering.is_clear:
        return ToolDraft(literal_glob(name), "pure", f"it steers the agent: {steering.description}")
    return replace(_named_tool(name), why=f'{steering.description}; make it "pure" if it only steers the agent')


def _mcp_tool(name: str, listing: mcp.Message) -> ToolDraft:
    if dig(listing, "annotations", "readOnlyHint") is True:
        return ToolDraft(
            literal_glob(name), "read", "an MCP tool; only the server's own annotation says so", is_mcp=True
        )
    return ToolDraft(literal_glob(name), "write", "an MCP tool that is not marked read-only", is_mcp=True)


def _openapi_server(spec: dict[str, Any]) -> str | None:
    server = next(iter(dicts(spec.get("servers"))), {})
    url = re.sub(r"\{(\w+)\}", lambda m: str(dig(server, "variables", m[1], "default")), as_text(server.get("url")))
    try:
        return check_url(url or f"https://{as_text(spec.get('host'))}{as_text(spec.get('basePath'))}")
    except ValueError:
        return None


class Drafter:
    """Builds a draft of the tables that a configuration lacks, from sessions and OpenAPI files."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tools: dict[tuple[str | None, str], ToolDraft] = {}
        self._ordinary: set[str] = set()
        """The tools that some session shows not to steer the agent."""
        self.draft = Draft()

    def add_openapi(self, path: Path, upstream: str | None = None) -> None:
        spec = as_dict(json_or_yaml(path))
        if not isinstance(spec.get("paths"), dict):
            raise FileError(path, None, "it has no `paths`, so it is not an OpenAPI document.")
        url = _openapi_server(spec)
        prefix = ""
        if upstream is None and url and (located := self._catalog.locate(url)):
            upstream, prefix = located
        upstream = upstream or "_".join(words(as_text(dig(spec, "info", "title")) or path.stem)) or "api"
        if upstream in RESERVED_NAMES:
            upstream += "_api"
        variable = "_".join([*words(upstream), "url"]).upper().lstrip("0123456789")
        self._add_upstream(upstream, {"url": url, "env": variable})
        for tool in self._openapi_tools(spec, upstream, prefix):
            self._add(tool)

    def add_session(self, recorded: Recorded) -> None:
        session, calls = recorded
        catalog = self._catalog.knowing(session)
        listed = {tool["name"]: tool for call in calls for tool in mcp.listed_tools(call.request, call.reply)}
        for name, tool in listed.items():
            if not catalog.named(name).declared:
                self._add(_mcp_tool(name, tool))
        count = int(session.recording is None)  # a replay repeats its recording's calls
        for call in catalog.rehome(session, calls):
            request = call.request
            if request.upstream in session.upstreams:
                seen = dict(session.upstreams[request.upstream])
                seen["kind"] = "model" if seen.get("kind") == "model" else None
                self._add_upstream(request.upstream, seen)
            if catalog.identify(request).declared or request.upstream not in (TOOLS, *catalog.upstreams):
                continue
            if call.door == "mcp" and call.tool:
                self._add(_mcp_tool(call.tool, {})).calls += count
            elif request.tool_name is not None:
                self._add(_named_tool(request.tool_name)).calls += count
            elif not Readings(request).doubt:
                tool = _http_tool(call)
                if route_dialect(request.method, request.path) and "model" in as_dict(request.content.value):
                    tool.why = f'this looks like a model: set kind = "model" on {request.upstream!r} instead'
                self._add(tool).calls += count
        if session.mode in ("record", "import"):  # a run's held calls show nothing of the agent
            self._add_asked(catalog, ToolRounds(calls))

    def _add_asked(self, catalog: Catalog, rounds: ToolRounds) -> None:
        """Draft the model's tools that no table covers yet, by what the session shows of them."""
        steering = steering_tools([rounds])
        carriers = {call.asked_as: call for each in rounds for call in each.carriers.values()}
        for name in sorted(rounds.names):
            carrier = carriers.get(name)
            is_drafted = any(each.name == name and each.match for each in self.draft.tools)
            is_covered = catalog.named(name).declared or catalog.setting(catalog.named(name), "via")
            if is_covered or is_drafted or (carrier and carrier.door in ("name", "mcp")):
                continue
            tool = self._add(_named_tool(name))
            if carrier and carrier.door == "http":
                tool.effect = "write"
                tool.why = f"it called {carrier.request}"
                tool.via = carrier.request.upstream
            elif not tool.via:
                self._ordinary |= {name} - steering.keys()
                drafted = _named_tool(name) if name in self._ordinary else _steering_tool(name, steering[name])
                tool.effect = drafted.effect
                tool.why = drafted.why

    def _openapi_tools(self, spec: dict[str, Any], upstream: str, prefix: str) -> Iterator[ToolDraft]:
        for template, item in spec["paths"].items():
            for method in _OPENAPI_METHODS:
                if method not in as_dict(item) or not re.fullmatch(r"/[^\s'\"\\]*", str(template)):
                    continue
                details = as_dict(item[method])
                path = (prefix + template).replace("*", "%2A")
                example = Request(upstream, method.upper(), re.sub(r"\{[^}]*\}", "1", path))
                if self._catalog.identify(example).declared:
                    continue
                name = as_text(details.get("operationId"))
                effect, why = _guess(method.upper(), name or ("" if path.endswith("}") else path.rpartition("/")[2]))
                if summary := as_text(details.get("summary")):
                    why += f" ({summary[:80]})"
                name = "_".join(words(name) or words(f"{method} {path}"))
                tool = ToolDraft(name, effect, why, upstream, f"{method.upper()} {path}")
                if effect == "write":
                    tool.status, tool.reply_schema = success_of(spec, details)
                yield tool

    def _add_upstream(self, name: str, settings: dict[str, Any]) -> None:
        if name not in self._catalog.config.upstreams:
            self.draft.upstreams.setdefault(name, settings)

    def _add(self, tool: ToolDraft) -> ToolDraft:
        identity = (tool.upstream, re.sub(r"\{[^}]*\}", "{}", tool.match) if tool.match else tool.name)
        if identity not in self._tools:
            self._tools[identity] = tool
            taken = {*self._catalog.config.tools, *(other.name for other in self.draft.tools)}
            if tool.match is None and tool.name in taken:
                return tool
            stem = tool.name
            number = 1
            while tool.name in taken:
                number += 1
                tool.name = f"{stem}_{number}"
            self.draft.tools.append(tool)
        return self._tools[identity]
