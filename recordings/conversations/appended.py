"""Read only what a request adds to the one before it. Parsing all of each would take the square of the turns."""

import json
import re
from dataclasses import dataclass
from typing import Any, Self

from ..http.bodies import json_or

_SMALLEST = 2000
_SPACE = b" \t\r\n"


@dataclass(frozen=True)
class OpenList:
    """A JSON body, cut in two just after the last item of one of its lists."""

    head: bytes
    tail: bytes

    @classmethod
    def of(cls, body: bytes, key: str, items: Any) -> Self | None:
        """Cut a body after these items under this key. Return None if it is too small to be worth that, or odd."""
        if len(body) < _SMALLEST or not items or not isinstance(items, list):
            return None
        try:
            text = body.decode()
            start = re.search(rf'"{key}"\s*:\s*(?=\[)', text)
            found, end = json.JSONDecoder().raw_decode(text, start.end()) if start else (None, 0)
        except (ValueError, RecursionError):
            return None
        head = text[: end - 1].encode().rstrip(_SPACE)
        return cls(head, body[len(head) :]) if found == items else None

    def grown_to(self, body: bytes) -> tuple[Self, list[Any]] | None:
        """Return another body, cut likewise, and its new items. Return None if it differs in anything else."""
        if not (body.endswith(self.tail) and body.startswith(self.head)):
            return None
        added = body[len(self.head) : -len(self.tail)].lstrip(_SPACE)
        items = json_or(b"[%b]" % added[1:]) if added.startswith(b",") else None
        return (type(self)(body[: -len(self.tail)], self.tail), items) if items else None
