"""The key under which a request is looked up: everything that counts, and nothing that does not."""

import hashlib
from dataclasses import dataclass
from typing import Any

from .credentials import SECRET_PLACEHOLDER, Place, RedactionRules
from .dialects import Dialect
from .jsonrpc import without_ids
from .masks import Found, Mask
from .messages import TOOLS, Request, decoded_path, header
from .operations import Operation
from .result_masks import mask_results
from .trees import Path, as_dict, canonical

METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_SELECTING_HEADERS = frozenset({*METHOD_OVERRIDES, "range", "soapaction", "x-amz-target", "content-encoding"})
_VERSION_HEADERS = frozenset(
    {"accept-version", "anthropic-version", "notion-version", "square-version", "stripe-version", "x-ms-version"}
)

Secrets = dict[Path, str]


@dataclass(frozen=True, slots=True)
class Key:
    digest: bytes
    view: dict[str, Any]
    """What the digest is of, kept so that a miss can be explained."""
    secrets: Secrets
    """The fields that hold credentials. They stay out of the digest, so that any key replays."""
    masked: Found


def _selects_reply(name: str, match_headers: tuple[str, ...]) -> bool:
    return (
        name in _SELECTING_HEADERS or name in _VERSION_HEADERS or name.endswith("api-version") or name in match_headers
    )


def _set_secrets_aside(value: Any, path: Path, rules: RedactionRules, place: Place, secrets: Secrets) -> Any:
    if isinstance(value, str):
        if not SECRET_PLACEHOLDER.search(value):
            return value
        secrets[path] = value
        return SECRET_PLACEHOLDER.sub("<secret>", value)
    if isinstance(value, list):
        return [_set_secrets_aside(item, (*path, str(at)), rules, place, secrets) for at, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, child in value.items():
        if isinstance(child, str | None) and rules.may_hold_credential(name, place):
            secrets[*path, name] = canonical(None) if child is None else child
        else:
            kept[name] = _set_secrets_aside(child, (*path, name), rules, place, secrets)
    return kept


def _key(view: dict[str, Any], masks: tuple[Mask, ...], rules: RedactionRules) -> Key:
    masked: Found = {}
    for mask in masks:
        view = mask.apply(view, masked)
    secrets: Secrets = {}
    in_url = view.get("format") == "form"
    view = {
        part: _set_secrets_aside(value, (part,), rules, "query" if in_url or part == "query" else "body", secrets)
        for part, value in view.items()
    }
    return Key(hashlib.blake2b(canonical(view).encode(), digest_size=16).digest(), view, secrets, masked)


def _body(request: Request, dialect: Dialect | None, operation: Operation) -> Any:
    body = request.content.value
    return mask_results(body, dialect, operation.result_masks) if dialect and operation.result_masks else body


def named_key(tool: str, arguments: Any, operation: Operation, rules: RedactionRules) -> Key:
    return _key({"upstream": TOOLS, "tool": tool, "body": arguments}, operation.masks, rules)


def request_key(request: Request, operation: Operation, rules: RedactionRules) -> Key:
    request = operation.plain_request(request)
    if request.tool_name is not None:
        return named_key(request.tool_name, request.content.value, operation, rules)
    body = without_ids(_body(request, operation.dialect, operation))
    names = sorted({name.lower() for name, _ in request.headers})
    view = {
        "upstream": request.upstream,
        "method": request.method,
        "path": decoded_path(request.path) or "/",
        "query": request.query_fields,
        "header": {
            name: header(request.headers, name) for name in names if _selects_reply(name, operation.match_headers)
        },
        "format": request.content.format,
        "body": request.body.decode(errors="replace") if request.content.repeats_keys else body,
    }
    return _key(view, operation.masks, rules)


def conversation_key(request: Request, dialect: Dialect, operation: Operation, rules: RedactionRules) -> Key:
    """For a model call imported from a transcript, which knows the conversation and nothing else."""
    messages = [turn.essence() for turn in dialect.turns(as_dict(_body(request, dialect, operation)))]
    return _key({"upstream": None, "body": {"messages": messages}}, operation.masks, rules)


def may_stand_for(recorded: Secrets, now: Secrets, known: set[str]) -> bool:
    """Whether a request's credentials may take the place of the recorded ones.

    Any credential may, or none, unless the recording knows it as a different one: `known` holds its placeholders.
    """
    for path in recorded.keys() | now.keys():
        before, after = recorded.get(path), now.get(path)
        if before == after or (before is None and path[0] == "query" and SECRET_PLACEHOLDER.search(after or "")):
            continue
        old, new = SECRET_PLACEHOLDER.findall(before or ""), SECRET_PLACEHOLDER.findall(after or "")
        if not old or any(mine != theirs and mine in known for mine, theirs in zip(new, old, strict=False)):
            return False
    return True
