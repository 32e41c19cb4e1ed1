"""A call that the recording could not answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..recordings.calls import Session
from ..recordings.messages import Request
from ..recordings.operations import Operation


class NoAnswer(Exception):
    """A source passes. The message says why, for the refusal if no other source answers."""


@dataclass(frozen=True)
class Question:
    session: Session
    request: Request
    """Redacted."""
    operation: Operation

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return self.operation.arguments(self.request)
