"""Sessions and calls to and from the store's rows."""

import json
from dataclasses import asdict, fields
from sqlite3 import Row
from typing import Any

from .calls import Call, Session, Setup, Usage
from .messages import Chunk, Headers, Reply, Request

_SESSION_JSON = ("trial", "tags", "command", "doors", "outcome", "tools", "last_turns", "upstreams", "callers")
CALL_FIELDS = [field.name for field in fields(Call) if field.name not in ("request", "reply", "usage", "id")]
_CALL_FLAGS = ("declared", "failed", "repeated")


def storable(value: Any) -> Any:
    """SQLite cannot hold a lone surrogate."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def body_column(data: bytes) -> str | bytes:
    """Text where it is text, so that the store reads well in other tools."""
    try:
        return data if b"\x00" in data else data.decode()
    except UnicodeDecodeError:
        return data


def column_body(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


def session_row(session: Session) -> dict[str, Any]:
    return {
        name: json.dumps(value) if name in _SESSION_JSON and value is not None else storable(value)
        for name, value in vars(session).items()
        if name not in ("id", "setup")
    } | {"setup": json.dumps(session.setup.facts())}


def row_session(row: Row) -> Session:
    values: dict[str, Any] = {field.name: row[field.name] for field in fields(Session)}
    values["setup"] = Setup(**json.loads(row["setup"]))
    return Session(**values | {name: json.loads(values[name]) for name in _SESSION_JSON if values[name] is not None})


def call_row(call: Call) -> dict[str, Any]:
    request, reply = call.request, call.reply
    return {name: storable(getattr(call, name)) for name in CALL_FIELDS} | {
        "usage": call.usage and json.dumps(asdict(call.usage)),
        "upstream": request.upstream,
        "method": request.method,
        "path": storable(request.path),
        "query": storable(request.query),
        "status": reply and reply.status,
        "streamed": bool(reply and reply.streamed),
        "request_headers": json.dumps(request.headers),
        "reply_headers": reply and json.dumps(reply.headers),
        "request_body": body_column(request.body),
    }


def _headers(column: str) -> Headers:
    return [(name, value) for name, value in json.loads(column)]


def row_call(row: Row, chunks: list[Chunk]) -> Call:
    target = (row["upstream"], row["method"], row["path"], row["query"])
    request = Request(*target, _headers(row["request_headers"]), column_body(row["request_body"]))
    values: dict[str, Any] = {name: bool(row[name]) if name in _CALL_FLAGS else row[name] for name in CALL_FIELDS}
    call = Call(request, id=row["id"], **values)
    if row["status"] is not None:
        call.reply = Reply(row["status"], _headers(row["reply_headers"]), chunks, bool(row["streamed"]))
    if row["usage"]:
        call.usage = Usage(**json.loads(row["usage"]))
    return call
