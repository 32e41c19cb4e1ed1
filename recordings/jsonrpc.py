"""JSON-RPC ids and progress tokens differ from run to run, so they do not count in matching."""

from dataclasses import replace
from typing import Any

from .bodies import json_bytes
from .messages import Chunk, Reply
from .trees import as_dict, canonical, dicts


def _messages(body: Any) -> list[dict[str, Any]]:
    return [message for message in dicts(body if isinstance(body, list) else [body]) if "jsonrpc" in message]


def without_ids(body: Any) -> Any:
    if isinstance(body, list):
        return [without_ids(item) if isinstance(item, dict) else item for item in body]
    if not _messages(body):
        return body
    message = body | ({"id": None} if "id" in body else {})  # a notification stays apart from a call
    if "_meta" in (params := as_dict(body.get("params"))):
        meta = {name: value for name, value in as_dict(params["_meta"]).items() if name != "progressToken"}
        message["params"] = {name: value for name, value in params.items() if name != "_meta"} | (
            meta and {"_meta": meta}
        )
    return message


def with_ids_of(body: Any, recorded_body: Any, reply: Reply) -> Reply:
    """A recorded reply, answering the ids of this request."""
    pairs = zip(_messages(recorded_body), _messages(body), strict=False)
    new_ids = {canonical(old.get("id")): new.get("id") for old, new in pairs if old.get("id") != new.get("id")}
    if not new_ids or not (answers := _messages(value := reply.value)):
        return reply
    for answer in answers:
        answer["id"] = new_ids.get(canonical(answer.get("id")), answer.get("id"))
    return replace(reply, chunks=[Chunk(reply.chunks[-1].at, json_bytes(value))])
