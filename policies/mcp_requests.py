"""Whether a request can be trusted to be the MCP message that it looks like."""

from typing import Literal

from ..recordings import mcp
from ..recordings.messages import header
from ..recordings.trees import as_dict
from .readings import Readings

# Anywhere else, a body that looks like MCP could be carried to a handler that ignores it and acts.
_ENDPOINTS = ("", "mcp", "sse", "rpc")
_ENDPOINTS_WITH_QUERY = ("mcp", "sse", "message", "messages")
_MESSAGE_KEYS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})


def mcp_kind(readings: Readings, upstream_url: str) -> Literal["call", "housekeeping"] | None:
    request = readings.request
    last = request.path.rstrip("/").rpartition("/")[2]
    is_endpoint = last in _ENDPOINTS_WITH_QUERY if request.query else last in _ENDPOINTS
    if not is_endpoint or len(readings.paths) > 1 or readings.overrides or readings.doubt:
        return None
    if request.method != "POST":
        has_session = bool(header(request.headers, "mcp-session-id") or header(request.headers, "mcp-protocol-version"))
        wants_events = request.method == "GET" and "text/event-stream" in header(request.headers, "accept")
        is_named = (upstream_url + request.path).rstrip("/").endswith(("/mcp", "/sse"))
        ends_session = request.method == "DELETE" and bool(header(request.headers, "mcp-session-id"))
        return "housekeeping" if ends_session or (wants_events and (has_session or is_named)) else None
    message = mcp.message_of(request)
    if not _MESSAGE_KEYS.issuperset(message):
        return None
    name = mcp.tool_name(message)
    # Some servers ignore the case of keys, and newer ones may route by headers.
    params = as_dict(message.get("params"))
    has_twins = len({key.lower() for key in params}) < len(params)
    stated = {"mcp-method": message.get("method"), "mcp-name": name if message.get("method") == mcp.CALL else ""}
    if has_twins or any(wanted and header(request.headers, key) not in ("", wanted) for key, wanted in stated.items()):
        return None
    return "call" if name else "housekeeping" if mcp.is_housekeeping(message) else None
