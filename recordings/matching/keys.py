"""The key under which a request is looked up: everything that counts, and nothing that does not."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import orjson

from ..dialects import Dialect
from ..dialects.editors import EDITORS, Editor
from ..http.jsonrpc import without_ids
from ..http.messages import TOOLS, Request, decoded_path, header
from ..redaction.credentials import SECRET_PLACEHOLDER, Place, RedactionRules
from ..redaction.scan import may_hold_credential
from ..trees import Path, as_dict, canonical
from .masks import Mask, MaskedValues, mask_results
from .normal_form import with_paired_calls, with_sorted_sets
from .operations import Operation

METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_SELECTING_HEADERS = frozenset({*METHOD_OVERRIDES, "range", "soapaction", "x-amz-target", "content-encoding"})
_VERSION_HEADERS = frozenset(
    {"accept-version", "anthropic-version", "notion-version", "square-version", "stripe-version", "x-ms-version"}
)

_LONGEST_SEARCHED = 1000
Secrets = dict[Path, str]
_Counted = Callable[..., dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Key:
    """What a request is matched by: a digest of the parts that count, and the parts that were set aside."""

    digest: bytes
    outline: dict[str, Any]
    """What the digest is of, but for the body."""
    make_view: Callable[[tuple[Mask, ...], MaskedValues], dict[str, Any]]
    secrets: Secrets
    """The fields that hold credentials. They stay out of the digest, so that any key replays."""
    masked: MaskedValues

    def view(self, more_masks: tuple[Mask, ...] = ()) -> dict[str, Any]:
        """Return all that the digest is of. It is made anew each time, or a long session's would fill the memory."""
        return self.make_view(more_masks, {})

    def hidden_by(self, more_masks: tuple[Mask, ...]) -> MaskedValues:
        """Return what further masks would take out of the request."""
        hidden: MaskedValues = {}
        self.make_view(more_masks, hidden)
        return {place: value for place, value in hidden.items() if place not in self.masked}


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


def _digest(view: dict[str, Any]) -> bytes:
    try:
        text = orjson.dumps(view, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # a huge number, NaN or a lone surrogate
        text = canonical(view).encode()
    return hashlib.sha256(text).digest()[:16]


def _counting(
    make_view: Callable[[], dict[str, Any]],
    masks: tuple[Mask, ...],
    rules: RedactionRules,
    body: bytes = b"",
    reduce: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
) -> _Counted:
    """Return a function that makes a request's view, with masked fields and credentials set aside.

    Given the `body` as it came, it is not searched for credentials unless it may have some.
    """
    has_clean_body = len(body) > _LONGEST_SEARCHED and not may_hold_credential(body, rules)

    def counted(more: tuple[Mask, ...], masked: MaskedValues, secrets: Secrets) -> dict[str, Any]:
        view = make_view()
        for mask in masks + more:
            view = mask.apply(view, masked)
        view = reduce(view) if reduce else view
        in_url = view.get("format") == "form"
        kept = {}
        for part, value in view.items():
            if part == "body" and has_clean_body and not in_url:
                kept[part] = value
            else:
                place = "query" if in_url or part == "query" else "body"
                kept[part] = _set_secrets_aside(value, (part,), rules, place, secrets)
        return kept

    return counted


def _key(counted: _Counted) -> Key:
    masked: MaskedValues = {}
    secrets: Secrets = {}
    view = counted((), masked, secrets)
    return Key(_digest(view), view | {"body": None}, partial(counted, secrets={}), secrets, masked)


def _body(request: Request, dialect: Dialect | None, operation: Operation) -> Any:
    body = request.content.value
    return mask_results(body, dialect, operation.result_masks) if dialect and operation.result_masks else body


def named_key(tool: str, arguments: Any, operation: Operation, rules: RedactionRules) -> Key:
    """Make the key of a tool that is called by name."""
    return _key(_counting(lambda: {"upstream": TOOLS, "tool": tool, "body": arguments}, operation.masks, rules))


def _in_normal_form(view: dict[str, Any], editor: Editor) -> dict[str, Any]:
    body = view.get("body")
    return (
        view | {"body": with_paired_calls(with_sorted_sets(body, editor), editor)} if isinstance(body, dict) else view
    )


def _without_spelling(view: dict[str, Any], editor: Editor) -> dict[str, Any]:
    """Reduce the conversation to what the model was told. Its own turns are left out, since the recording gave them."""
    body = with_sorted_sets(as_dict(view.get("body")), editor)
    if not editor.refers_to_items:  # there one request may have a call that the other only refers to
        body = with_paired_calls(body, editor)
    told = editor.turns([item for item in editor.conversation(body) if not editor.is_models(item)])
    turns = []
    for _, group in groupby(told, lambda turn: turn.role == "tool"):
        turns += sorted(group, key=editor.call_label)  # parallel results come in any order; other turns have no label
    return view | {"body": body | {editor.key: None}, "turns": [turn.essence() for turn in turns]}


def request_key(request: Request, operation: Operation, rules: RedactionRules) -> Key:
    editor = EDITORS.get(operation.dialect)
    request = operation.plain_request(request)
    if request.tool_name is not None:
        return named_key(request.tool_name, request.content.value, operation, rules)
    names = sorted({name.lower() for name, _ in request.headers})

    def view() -> dict[str, Any]:
        content = request.content
        if content.repeats_keys:
            body = request.body.decode(errors="replace")
        else:
            body = without_ids(_body(request, operation.dialect, operation))
        return {
            "upstream": request.upstream,
            "method": request.method,
            "path": decoded_path(request.path) or "/",
            "query": request.query_fields,
            "header": {
                name: header(request.headers, name) for name in names if _selects_reply(name, operation.match_headers)
            },
            "format": content.format,
            "body": body,
        }

    reduce = editor and partial(_without_spelling if operation.is_rebuilt else _in_normal_form, editor=editor)
    return _key(_counting(view, operation.masks, rules, request.body, reduce))


def _conversation(request: Request, dialect: Dialect, operation: Operation, rules: RedactionRules) -> _Counted:
    def view() -> dict[str, Any]:
        body = as_dict(_body(request, dialect, operation))
        turns = dialect.turns(with_paired_calls(body, EDITORS[dialect]) if dialect in EDITORS else body)
        return {"upstream": None, "body": {"messages": [turn.essence() for turn in turns]}}

    return _counting(view, operation.masks, rules)


def conversation_key(request: Request, dialect: Dialect, operation: Operation, rules: RedactionRules) -> Key:
    """Make a key from the conversation alone, since a model call imported from a transcript knows nothing else."""
    return _key(_conversation(request, dialect, operation, rules))


def counted_turns(request: Request, dialect: Dialect, operation: Operation, rules: RedactionRules) -> list[Any]:
    """Return a request's turns as `conversation_key` counts them."""
    counted = _conversation(request, dialect, operation, rules)
    return counted(more=(), masked={}, secrets={})["body"].get("messages") or []


def may_stand_for(recorded: Secrets, now: Secrets, known: set[str]) -> bool:
    """Whether a request's credentials may take the place of the recorded ones.

    Any credential may, or none, unless the recording knows it as a different one: `known` holds its placeholders.
    """
    if not recorded and not now:
        return True
    for path in recorded.keys() | now.keys():
        before = recorded.get(path)
        after = now.get(path)
        if before == after or (before is None and path[0] == "query" and SECRET_PLACEHOLDER.search(after or "")):
            continue
        old, new = SECRET_PLACEHOLDER.findall(before or ""), SECRET_PLACEHOLDER.findall(after or "")
        if not old or any(mine != theirs and mine in known for mine, theirs in zip(new, old, strict=False)):
            return False
    return True
