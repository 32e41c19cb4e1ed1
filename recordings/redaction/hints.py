"""Search a body, in one quick pass, for the short texts that stand at or before a credential."""

import re
import threading
from collections import deque
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import hyperscan

from .colours import COLOUR_STARTS
from .credentials import NAME_ENDINGS, SECRET_PREFIX
from .formats import FORMATS

_BLOCK, _LONGEST_HINT = 4096, 256
# The hints are numbered in this order: the formats, the placeholder, the colour codes, the names.
PLACEHOLDER_HINT = len(FORMATS)
FIRST_NAME_HINT = PLACEHOLDER_HINT + 1 + len(COLOUR_STARTS)
COLOUR_HINTS = frozenset(range(PLACEHOLDER_HINT + 1, FIRST_NAME_HINT))
# A space alone is not among them, so a word in a sentence costs nothing.
_AFTER_A_NAME = (*"\"'\\=>:[]%_-.\t\r\n\x1b", " =", " :", "  ", " |", "**", "</", "value", "string")
# Names that a space or a table's separator may follow: a flag, an XML element with attributes, a column's title.
_BEFORE_A_SPACE = (
    *("password", "passwd", "secret", "apikey", "securitytoken", "accesstoken", "authtoken", "sessiontoken"),
    *(mark + word for mark in "-_<:" for word in ("token", "key")),
    "_pass",
)

Hints = list[tuple[int, int, int]]
"""Each hint's number, start and end, in the order of their ends."""


class _Searcher:
    """Finds the hints in any letter case, with those for the user's own credential names.

    Hyperscan searches four times as fast as the vault's Aho-Corasick, but is too slow to build for each new secret.
    """

    def __init__(self, names: frozenset[str]) -> None:
        own = [word for name in names for word in re.findall(r"[^\W_]+", name)[-1:] or [name]]
        endings = {*NAME_ENDINGS, *own, *map(str.upper, own), *map(str.title, own)}
        named = [ending + after for ending in endings for after in _AFTER_A_NAME]
        named += [name + after for name in _BEFORE_A_SPACE for after in " ,;|`"]
        texts = [text.encode() for text in (*(each.hint for each in FORMATS), SECRET_PREFIX, *COLOUR_STARTS, *named)]
        self._lengths = list(map(len, texts))
        self._database = hyperscan.Database()
        self._database.compile(texts, ids=list(range(len(texts))), flags=hyperscan.HS_FLAG_CASELESS, literal=True)
        self._of_thread = threading.local()

    def search(self, data: bytes, start: int = 0) -> Hints:
        if not hasattr(self._of_thread, "scratch"):  # no two searches at once may share one
            self._of_thread.scratch = hyperscan.Scratch(self._database)
        found: Hints = []

        def note(number: int, _start: int, end: int, _flags: int, _context: object) -> None:
            found.append((number, start + end - self._lengths[number], start + end))

        self._database.scan(data[start:], note, scratch=self._of_thread.scratch)
        return sorted(found, key=itemgetter(2, 1, 0))


_searcher = lru_cache(maxsize=16)(_Searcher)


class _Scan(NamedTuple):
    """A body that was searched, and the hints in it."""

    data: bytes
    names: frozenset[str]
    hints: Hints


_recent: deque[_Scan] = deque(maxlen=4)
"""Matching asks about the body that was just redacted, and a conversation's next request begins as its last one did."""


def _shared_start(data: bytes, other: bytes) -> int:
    """Return the length of the whole blocks that two bodies begin with."""
    at = 0
    while at + _BLOCK <= len(data) and other.startswith(data[at : at + _BLOCK], at):
        at += _BLOCK
    return at


def hints_in(data: bytes, names: frozenset[str]) -> Hints:
    """Return the hints in a body. `names` are the user's own names for credentials."""
    searcher = _searcher(names)
    if len(data) < _BLOCK:
        return searcher.search(data)
    shared, hints = 0, []
    head = data[:_LONGEST_HINT]
    for last in _recent.copy():  # a copy, since threads scan too
        if last.data is data and last.names == names:
            return last.hints
        if last.data.startswith(head) and last.names == names and (length := _shared_start(data, last.data)) > shared:
            shared, hints = length, [hint for hint in last.hints if hint[2] <= length]
    hints += [hint for hint in searcher.search(data, max(0, shared - _LONGEST_HINT)) if hint[2] > shared]
    _recent.appendleft(_Scan(data, names, hints))
    return hints
