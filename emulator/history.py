"""The real answers that a family's tools have given."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..policies.catalog import Catalog
from ..recordings.calls import Call, Recorded, Session
from ..recordings.messages import Reply
from .questions import Question


@dataclass(frozen=True)
class Example:
    session: Session
    upstream: str
    arguments: dict[str, Any]
    reply: Reply
    failed: bool


def is_real(session: Session, call: Call) -> bool:
    """Live or imported. A replayed answer is a copy, and an invented one is no evidence."""
    return call.state == "complete" and (call.source == "live" or (call.source, session.mode) == ("recorded", "import"))


class History:
    def __init__(self, catalog: Catalog, sessions: Iterable[Recorded]) -> None:
        self._catalog = catalog
        self._examples: dict[str | None, list[Example]] = defaultdict(list)
        for session, calls in sessions:
            for call in catalog.rehome(session, calls):
                if call.kind == "tool" and call.reply and is_real(session, call):
                    operation = catalog.identify(call.request)
                    arguments, failed = operation.arguments(call.request), operation.has_failed(call.reply)
                    example = Example(session, call.request.upstream, arguments, call.reply, failed)
                    self._examples[operation.tool].append(example)

    def examples(self, question: Question) -> list[Example]:
        """Of the question's tool, as far as its caller may see them."""
        return [each for each in self._examples[question.operation.tool] if self._is_visible(each, question.session)]

    def _is_visible(self, example: Example, session: Session) -> bool:
        upstream = self._catalog.upstreams.get(example.upstream)
        is_same_caller = example.session.callers.get(example.upstream, "") == session.callers.get(example.upstream, "")
        return is_same_caller or bool(upstream and upstream.share)
