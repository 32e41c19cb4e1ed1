"""Sessions and calls to and from the store's rows."""

import json
import struct
from dataclasses import fields
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import attrgetter
from sqlite3 import Row
from typing import Any, NamedTuple

from ..calls import Call, Session, Setup, Usage
from ..http.bodies import json_bytes
from ..http.messages import Chunk, Headers, MessageCache, Reply, Request, StoredRequest
from .bodies import Lane, Packed, Prepacked, StoredBodies

_SESSION_JSON = ("trial", "tags", "command", "doors", "outcome", "tools", "last_turns", "upstreams", "callers")
CALL_FIELDS = [field.name for field in fields(Call) if field.name not in ("request", "reply", "usage", "id")]
BODY_COLUMNS = ("request_headers", "request_body", "reply_headers", "reply_body")
CALL_COLUMNS = (
    *CALL_FIELDS,
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
    *("upstream", "method", "path", "query", *BODY_COLUMNS[:2]),
    *("status", "streamed", *BODY_COLUMNS[2:], "timing"),
)
_call_fields = attrgetter(*CALL_FIELDS)
_usage_fields = attrgetter(*(field.name for field in fields(Usage)))
_NO_USAGE = (None,) * 5
_NO_REPLY = (None, False, None, None, None)
_CHUNK = struct.Struct("<If")
_LARGEST_KEPT_UNPACKED = 4096
_headers_json = lru_cache(maxsize=64)(json_bytes)


class _Stored(NamedTuple):
    """The columns of a message that is in the store already, so that a replayed call can point to the same bodies."""

    era: object
    """The ids of bodies hold only until any are deleted, which begins a new era."""
    session: str
    columns: tuple[Any, ...]


_STORED = MessageCache[_Stored]("stored")
_PREPACKED = MessageCache[Prepacked]("prepacked")


def share_stored(recorded: Request, equal: Request) -> None:
    """Let a request use the stored bodies of a recorded one that has the same bytes."""
    if (stored := _STORED.get(recorded)) and _STORED.get(equal) is None:
        _STORED.put(equal, stored)


def forget_stored(reply: Reply) -> None:
    """Note that a reply has grown, so that it is stored anew."""
    _STORED.drop(reply)


def storable(value: Any) -> Any:
    """Escape any lone surrogate in a text, since SQLite cannot hold one."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def session_row(session: Session) -> dict[str, Any]:
    return {
        name: json.dumps(value) if name in _SESSION_JSON and value is not None else storable(value)
        for name, value in vars(session).items()
        if name not in ("id", "setup")
    } | {"setup": json.dumps(session.setup.facts())}


def row_session(row: Row | dict[str, Any]) -> Session:
    values: dict[str, Any] = {field.name: row[field.name] for field in fields(Session)}
    values["setup"] = Setup(**json.loads(row["setup"]))
    return Session(**values | {name: json.loads(values[name]) for name in _SESSION_JSON if values[name] is not None})


def _lane(call: Call, part: str) -> Lane:
    return call.kind, call.request.upstream, part


def prepack_request(call: Call, session: Session, bodies: StoredBodies) -> None:
    """Pack a request's body now, so that storing its call takes less time."""
    if _STORED.get(call.request) is None:
        _PREPACKED.put(call.request, bodies.prepack(session.id, _lane(call, "request"), call.request.body))


def _request_row(call: Call, session_id: int | None, bodies: StoredBodies) -> tuple[Any, ...]:
    request = call.request
    headers = bodies.put(session_id, _lane(call, "request headers"), _headers_json(tuple(request.headers)))
    body = bodies.put(session_id, _lane(call, "request"), request.body, _PREPACKED.drop(request))
    return request.upstream, request.method, storable(request.path), storable(request.query), headers, body


def _reply_row(call: Call, reply: Reply, session_id: int | None, bodies: StoredBodies) -> tuple[Any, ...]:
    headers = bodies.put(session_id, _lane(call, "reply headers"), _headers_json(tuple(reply.headers)))
    timing = b"".join([_CHUNK.pack(len(data), at) for at, data in reply.chunks])
    return reply.status, reply.streamed, headers, bodies.put(session_id, _lane(call, "reply"), reply.body), timing


def call_row(call: Call, session: Session, bodies: StoredBodies, era: object) -> tuple[Any, ...]:
    """Store a call's bodies, and return its row in the order of CALL_COLUMNS.

    What this session or its recording has stored is not stored again.
    """
    request, reply = call.request, call.reply
    owners = (session.name, session.recording)
    asked = _STORED.get(request)
    if asked is None or asked.era is not era or asked.session not in owners:
        asked = _STORED.put(request, _Stored(era, session.name, _request_row(call, session.id, bodies)))
    replied = _NO_REPLY
    if reply:
        stored = _STORED.get(reply)
        if stored is None or stored.era is not era or stored.session not in owners:
            stored = _STORED.put(reply, _Stored(era, session.name, _reply_row(call, reply, session.id, bodies)))
        replied = stored.columns
    usage = _usage_fields(call.usage) if call.usage else _NO_USAGE
    return _call_fields(call) + usage + asked.columns + replied


def _headers(packed: Packed, cache: dict[Packed, Headers]) -> Headers:
    if packed not in cache:
        cache[packed] = [(name, value) for name, value in json.loads(packed.unpacked())]
    return list(cache[packed])


def _chunks(body: bytes, timing: bytes) -> list[Chunk]:
    pieces = list(_CHUNK.iter_unpack(timing))
    ends = pairwise(accumulate((length for length, _ in pieces), initial=0))
    return [Chunk(round(at, 6), body[start:end]) for (_, at), (start, end) in zip(pieces, ends, strict=True)]


def row_call(row: Row, bodies: dict[int | None, Packed], headers: dict[Packed, Headers], era: object) -> Call:
    """Make a call from a row that has the id, its session's name, and then CALL_COLUMNS."""
    values = tuple(row)
    facts = values[2:-16]
    usage = values[-16:-11]
    asked = values[-11:-5]
    replied = values[-5:]
    upstream, method, path, query, headers_id, body_id = asked
    packed = bodies[body_id]
    is_lazy = row["kind"] == "model" or len(packed.data) > _LARGEST_KEPT_UNPACKED
    kind, body = (StoredRequest, packed) if is_lazy else (Request, packed.unpacked())
    parts: Any = (upstream, method, path, query, _headers(bodies[headers_id], headers), body)
    request = kind(*parts)
    _STORED.put(request, _Stored(era, values[1], asked))
    call = Call(request, id=values[0], **dict(zip(CALL_FIELDS, facts, strict=True)))
    call.declared = bool(call.declared)
    call.failed = bool(call.failed)
    call.repeated = bool(call.repeated)
    status, streamed, reply_headers_id, reply_body_id, timing = replied
    if status is not None:
        chunks = _chunks(bodies[reply_body_id].unpacked(), timing)
        call.reply = Reply(status, _headers(bodies[reply_headers_id], headers), chunks, bool(streamed))
        _STORED.put(call.reply, _Stored(era, values[1], replied))
    call.usage = None if usage[0] is None else Usage(*usage)
    return call
