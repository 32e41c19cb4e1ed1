"""Pair the calls of two runs by their content, and find how each pair differs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice, product, takewhile
from typing import Any

from propcache.api import cached_property

from ..recordings.calls import Call
from ..recordings.matching.differences import Difference, differences
from ..recordings.trees import canonical, leaves
from .made_up import differ_in_time, is_now

_MOST_DIFFERENCES = 20
# A longer stretch with no equal calls is halved, since every pair in it is weighed.
_MOST_WEIGHED = 10_000


@dataclass(frozen=True, eq=False)
class Move:
    """A call in the form that is compared between runs, with its run's new ids masked."""

    number: int
    call: Call
    group: str
    """Only calls of one group are paired, such as those of one tool."""
    asked: dict[str, Any]
    """What it asked for, whichever door it came through."""
    sent: dict[str, Any]
    """All that counts of its request. This is compared where both calls went to one upstream."""
    got: dict[str, Any] | None

    @cached_property
    def key(self) -> str:
        return canonical([self.group, self.asked])

    @cached_property
    def words(self) -> set[str]:
        content = leaves([self.asked, self.got if self.call.kind == "model" else None])
        return {word for _, leaf in content for word in re.findall(r"\w+", str(leaf))}


@dataclass(frozen=True)
class AlignedCalls:
    """One row of an alignment: a call from each run, or from only one."""

    a: Move | None
    b: Move | None

    @property
    def _has_one_upstream(self) -> bool:
        """Whether both calls went to one place. If not, their addresses, headers and statuses cannot be compared."""
        return bool(self.a and self.b and self.a.sent.get("upstream") == self.b.sent.get("upstream"))

    @cached_property
    def in_request(self) -> list[Difference]:
        """How the requests differ. A time that a tool is given counts, unless each run gave its present time."""
        a, b = self.a, self.b
        if not (a and b):
            return []
        requests = (a.sent, b.sent) if self._has_one_upstream else (a.asked, b.asked)
        found = (
            each
            for each in differences(*requests, ("request",))
            if not (is_now(each.before, a.call.started) and is_now(each.after, b.call.started))
            and not (a.call.kind == "model" and differ_in_time(each.before, each.after))
        )
        return list(islice(found, _MOST_DIFFERENCES))

    @cached_property
    def in_reply(self) -> list[Difference]:
        if not (self.a and self.b):
            return []
        found = (
            each
            for each in differences(self.a.got, self.b.got, ("reply",))
            if not differ_in_time(each.before, each.after) and (self._has_one_upstream or each.field != "reply.status")
        )
        return list(islice(found, _MOST_DIFFERENCES))

    @property
    def change(self) -> str:
        if self.a is None or self.b is None:
            return "only in b" if self.a is None else "only in a"
        if self.in_request:
            return "request differs"
        return "reply differs" if self.in_reply else "same"


def _likeness(a: Move, b: Move) -> float:
    """Weigh a pair: 0 if it cannot be one, and otherwise from 1 to 2 by the words that the calls share."""
    return 1 + len(a.words & b.words) / (len(a.words | b.words) or 1) if a.group == b.group else 0


def _by_likeness(a: list[Move], b: list[Move]) -> Iterator[AlignedCalls]:
    """Make the pairs that weigh most in all and keep both orders. Of equal choices, take the earliest."""
    if len(a) * len(b) > _MOST_WEIGHED:
        yield from _by_likeness(a[: len(a) // 2], b[: len(b) // 2])
        yield from _by_likeness(a[len(a) // 2 :], b[len(b) // 2 :])
        return
    best = [[0.0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i, j in product(reversed(range(len(a))), reversed(range(len(b)))):
        best[i][j] = max(best[i + 1][j + 1] + _likeness(a[i], b[j]), best[i + 1][j], best[i][j + 1])
    i = j = 0
    while i < len(a) and j < len(b):
        if (weight := _likeness(a[i], b[j])) and best[i][j] == best[i + 1][j + 1] + weight:
            yield AlignedCalls(a[i], b[j])
            i, j = i + 1, j + 1
        elif best[i][j] == best[i + 1][j]:
            yield AlignedCalls(a[i], None)
            i += 1
        else:
            yield AlignedCalls(None, b[j])
            j += 1
    yield from (AlignedCalls(move, None) for move in a[i:])
    yield from (AlignedCalls(None, move) for move in b[j:])


def align(a: list[Move], b: list[Move]) -> Iterator[AlignedCalls]:
    """Pair the calls of two runs: their common beginning, then equal calls, and between those the most alike."""
    beginning = list(takewhile(lambda pair: pair[0].key == pair[1].key, zip(a, b, strict=False)))
    yield from (AlignedCalls(*pair) for pair in beginning)
    a, b = a[len(beginning) :], b[len(beginning) :]
    matcher = SequenceMatcher(None, [move.key for move in a], [move.key for move in b], autojunk=False)
    for tag, a_start, a_end, b_start, b_end in matcher.get_opcodes():
        left, right = a[a_start:a_end], b[b_start:b_end]
        yield from map(AlignedCalls, left, right) if tag == "equal" else _by_likeness(left, right)


def align_around(rows: list[AlignedCalls], a: list[Move], b: list[Move]) -> Iterator[AlignedCalls]:
    """Align all the calls of two runs, keeping the pairs that `rows` has made of some of them."""
    i = j = 0
    for row in rows:
        if row.a and row.b:
            a_at, b_at = a.index(row.a, i), b.index(row.b, j)
            yield from align(a[i:a_at], b[j:b_at])
            yield row
            i, j = a_at + 1, b_at + 1
    yield from align(a[i:], b[j:])
