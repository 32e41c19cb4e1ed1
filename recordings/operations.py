"""What a request is, as far as matching needs to know. The policy works it out."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from .calls import Call, Effect, Kind
from .dialects import Dialect
from .masks import Mask
from .messages import Reply, Request, decoded_path


@dataclass(frozen=True)
class Operation:
    kind: Kind
    effect: Effect
    declared: bool
    reason: str
    """Why it has this effect, as a clause for the user."""
    tool: str | None = None
    rules: tuple[str, ...] = ()
    """The names of the tool tables that apply, the deciding one first."""
    dialect: Dialect | None = None
    masks: tuple[Mask, ...] = ()
    match_headers: tuple[str, ...] = ()
    failure: re.Pattern[str] | None = None
    path_template: re.Pattern[str] | None = None

    def new_call(self, request: Request) -> Call:
        door = "http" if request.tool_name is None else "name"
        return Call(request, kind=self.kind, tool=self.tool, effect=self.effect, declared=self.declared, door=door)

    def path_parameters(self, request: Request) -> dict[str, str]:
        found = self.path_template.fullmatch(decoded_path(request.path)) if self.path_template else None
        return {name: unquote(value) for name, value in found.groupdict().items()} if found else {}

    def arguments(self, request: Request) -> dict[str, Any]:
        """Path parameters, query and body fields together."""
        body = request.content.value
        fields = body if isinstance(body, dict) else {} if body is None else {"body": body}
        return {**request.query_fields, **fields, **self.path_parameters(request)}

    def has_failed(self, reply: Reply) -> bool:
        return reply.status >= 400 or bool(self.failure and self.failure.search(reply.text))
