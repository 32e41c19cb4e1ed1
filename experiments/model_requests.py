"""What each of a session's model requests added and set, without the fields that today's policy ignores."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..policies.catalog import Catalog
from ..recordings.calls import Call
from ..recordings.conversations.steps import Conversation, Step, dialect_of
from ..recordings.http.bodies import json_bytes
from ..recordings.matching.keys import counted_turns
from ..recordings.matching.recording import Entry
from ..recordings.trees import as_dict


class ModelRequest(NamedTuple):
    """A model call's request, without the turns that it repeats."""

    step: Step
    new_turns: dict[str, Any]
    """By their positions in the request."""
    parameters: dict[str, Any]
    """Its settings, and its tools by name."""


def entry_of(catalog: Catalog, call: Call) -> Entry:
    return Entry(0, call, catalog.identify, catalog.config.redaction_rules())


def settings_of(catalog: Catalog, call: Call, texts: set[str]) -> dict[str, Any]:
    """Return a model request's settings: all but its lists, and the fields that hold one of these texts."""
    given = as_dict(call.request.content.value)
    # The lists are emptied first, since a long conversation is slow to put in its normal form.
    emptied = {name: [] if isinstance(value, list) else value for name, value in given.items()}
    short = replace(call, request=replace(call.request, body=json_bytes(emptied)))
    body = as_dict(entry_of(catalog, short).key.view().get("body"))
    return {
        name: value
        for name, value in body.items()
        if not isinstance(value, list) and not (isinstance(value, str) and value in texts)
    }


def _turns(catalog: Catalog, call: Call) -> list[Any]:
    entry, dialect = entry_of(catalog, call), dialect_of(call)
    assert dialect is not None
    return counted_turns(call.request, dialect, entry.operation, entry.rules)


def _parameters(catalog: Catalog, steps: list[Step]) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield each step's parameters, and whether its request leaves the earlier turns with the provider."""
    texts = {turn.text for turn in steps[0].conversation.turns}
    found: tuple[dict[str, Any], bool] = {}, False
    for step in steps:
        if not step.is_appended and (dialect := dialect_of(step.call)):
            body = as_dict(step.call.request.content.value)
            previous = dialect.previous_id(body)
            settings = settings_of(catalog, step.call, texts | {previous} if previous else texts)
            tools = {tool["function"]["name"]: tool["function"] for tool in dialect.tools(body)}
            found = settings | {"tools": tools}, bool(previous)
        yield found


def _of_conversation(catalog: Catalog, steps: list[Step]) -> Iterator[ModelRequest]:
    """Read one conversation's requests, from the last: that one repeats the turns of those before it."""
    longest: list[Any] = []
    for step, (parameters, is_partial) in reversed(list(zip(steps, _parameters(catalog, steps), strict=True))):
        if is_partial:
            turns = _turns(catalog, step.call)
        else:
            longest = longest or _turns(catalog, step.call)
            turns = longest[: step.asked]
        start = max(len(turns) - len(step.new_turns), 0)
        yield ModelRequest(step, {str(at): turn for at, turn in enumerate(turns[start:], start)}, parameters)


def model_requests(catalog: Catalog, steps: list[Step]) -> dict[Call, ModelRequest]:
    """Read the requests of a session's steps. The catalog must know that session's upstreams."""
    conversations: dict[Conversation, list[Step]] = defaultdict(list)
    for step in steps:
        conversations[step.conversation].append(step)
    return {each.step.call: each for own in conversations.values() for each in _of_conversation(catalog, own)}
