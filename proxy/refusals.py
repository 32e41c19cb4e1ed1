"""Elsewise's own errors, in the shape that the caller's SDK expects."""

from typing import Any

from ..policies.catalog import Catalog
from ..policies.providers import PROVIDERS
from ..policies.toml_text import literal_glob, toml_path, toml_value
from ..recordings.bodies import json_bytes
from ..recordings.dialects import BEDROCK, CHAT, Dialect
from ..recordings.messages import Reply, Request
from ..recordings.misses import Miss
from ..recordings.operations import Operation
from ..recordings.streams import AWS_EVENTS, JSON_LINES
from ..recordings.trees import as_dict

MISS = 424
FORBIDDEN = 403
# A 404 or 5xx would be taken for the real system's answer, or retried.
NO_RETRY = [("x-should-retry", "false"), ("stripe-should-retry", "false")]


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.details = status, code, details

    def reply(self, dialect: Dialect | None = None, request: Request | None = None) -> Reply:
        message = f"Elsewise: {self}"
        body = (dialect or CHAT).error(self.status, self.code, message)
        if request and "jsonrpc" in (call := as_dict(request.content.value)):
            body = {"jsonrpc": "2.0", "id": call.get("id"), "error": {"code": -32000, "message": message}}
        elif self.details:
            body["elsewise"] = self.details
        reply = Reply.of_json(body, self.status)
        reply.headers += NO_RETRY
        return reply

    def last_event(self, dialect: Dialect, content_type: str) -> bytes:
        """For a stream that has already begun, in that stream's framing."""
        error = (self.status, self.code, f"Elsewise: {self}")
        if content_type in JSON_LINES:
            return json_bytes(dialect.error(*error)) + b"\n"
        return (BEDROCK if content_type == AWS_EVENTS else dialect).error_event(*error)


def ignore_lines(catalog: Catalog, request: Request, operation: Operation, masks: list[str]) -> str:
    """The whole `ignore` line, with what it already has, on the narrowest table that covers the call."""
    if operation.tool:
        name = operation.tool if operation.tool in catalog.config.tools else literal_glob(operation.tool)
        table, present = toml_path("tools", name), catalog.config.tools.get(name)
    else:
        table, present = toml_path("upstreams", request.upstream), catalog.config.upstreams.get(request.upstream)
    kept = [mask.text for mask in present.ignore] if present else []
    stake = "write" if operation.effect == "write" else "request"
    advice = f"If that is only noise (a mask also lets a different {stake} get this reply), set this"
    is_written = present and (kept or operation.tool or request.upstream not in PROVIDERS)
    advice += " in the table that you have" if is_written else ""
    return f"{advice}:\n[{table}]\nignore = {toml_value(list(dict.fromkeys(kept + masks)))}"


def miss_details(miss: Miss) -> dict[str, Any]:
    return {
        "miss": miss.kind,
        "nearest": miss.nearest and miss.nearest.number,
        "differences": [difference.as_json() for difference in miss.differences[:20]],
        "ignore": miss.masks,
    }
