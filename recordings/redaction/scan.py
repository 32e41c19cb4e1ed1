"""Find what may be credentials in a body, by a closer look at each place that has a hint of one."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from operator import itemgetter
from urllib.parse import unquote

from .colours import Uncoloured
from .credentials import RedactionRules
from .formats import FORMATS
from .hints import COLOUR_HINTS, FIRST_NAME_HINT, PLACEHOLDER_HINT, Hints, hints_in
from .syntax import Candidate, NameInText, unescape
from .vault import to_text

_DEEPEST = 4
_IN_A_LIST = frozenset({b", ", b",\n", b",\\", b"; ", b";\n", b";\\"})
"""What follows a name in code or in a sentence, but not in CSV."""


@cache
def _compiled(number: int) -> re.Pattern[bytes]:
    return re.compile(FORMATS[number].pattern)


def _names(data: bytes, hints: Hints, rules: RedactionRules) -> Iterator[NameInText]:
    read_up_to = 0
    for number, start, end in hints:
        if start >= read_up_to and number >= FIRST_NAME_HINT and data[end - 1 : end + 1] not in _IN_A_LIST:
            name = NameInText(data, start + (data[start] in b"<:"))
            read_up_to = name.end
            if rules.may_be_name(name.text):
                yield name


def by_format(data: bytes, rules: RedactionRules) -> Iterator[Candidate]:
    """Yield the values that have a well-known form. They have no name."""
    return _formats(data, hints_in(data, rules.names))


def _formats(data: bytes, hints: Hints) -> Iterator[Candidate]:
    count = len(FORMATS)
    for number, start, _ in hints:
        if number < count and (found := _compiled(number).match(data, start)):
            decode = unquote if FORMATS[number].is_in_url else unescape
            yield Candidate(*found.span("value"), "", decode(to_text(found["value"])), "body")


def candidates(data: bytes, rules: RedactionRules) -> list[Candidate]:
    """Return the values that have a credential's form or name, in order. One may lie within another."""
    if not (hints := hints_in(data, rules.names)):
        return []
    found = _candidates(data, hints, rules)
    if _is_coloured(data, hints):
        plain = Uncoloured(data)
        # What was read with the codes in it counts only if a recording took it for a secret.
        found = [each._replace(is_harmless=True) for each in found]
        for each in _candidates(plain.data, hints_in(plain.data, rules.names), rules):
            start, end = plain.original_span(each.start, each.end)
            found.append(each._replace(start=start, end=end))
    return found and sorted(found, key=lambda each: (each.start, -each.end))


def _is_coloured(data: bytes, hints: Hints) -> bool:
    """Whether a colour code is near any other hint."""
    if COLOUR_HINTS.isdisjoint(map(itemgetter(0), hints)):
        return False
    close = ((one[0], other[0]) for one, other in pairwise(hints) if other[1] - one[2] < 64)
    return any((one in COLOUR_HINTS) != (other in COLOUR_HINTS) for one, other in close)


def _candidates(data: bytes, hints: Hints, rules: RedactionRules) -> list[Candidate]:
    named: list[Candidate] = []
    for name in _names(data, hints, rules):
        # Without a limit, each name in `token=token=token=…` would read all the rest.
        if len(named) < _DEEPEST or any(outer.end <= name.end for outer in named[-_DEEPEST:]):
            named += name.values(rules)
    return [*_formats(data, hints), *named]


def has_placeholder(data: bytes, rules: RedactionRules) -> bool:
    hints = hints_in(data, rules.names)
    return bool(hints) and any(number == PLACEHOLDER_HINT for number, _, _ in hints)


def may_hold_credential(data: bytes, rules: RedactionRules) -> bool:
    """Whether a redacted body may have a placeholder, or a field with a credential's name."""
    return has_placeholder(data, rules) or any(
        name.is_field for name in _names(data, hints_in(data, rules.names), rules)
    )
