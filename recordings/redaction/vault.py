"""The secrets that a session has met, and their placeholders. It lives in memory only."""

import hmac
import json
import threading
from urllib.parse import quote, quote_plus

from ahocorasick_rs import BytesAhoCorasick

from ..searchers import searcher_for
from .credentials import JWT, SECRET_PREFIX, STAND_IN, is_distinctive

# Letters only, so that a pattern for digits never finds a placeholder.
_HEX_TO_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")
# A searcher for one text is some fifty times as quick as a searcher for several.
_MOST_SOUGHT_SINGLY = 12


def to_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


def spliced(data: bytes, edits: list[tuple[int, int, bytes]]) -> bytes:
    """Put new bytes between each start and end, which come in order. Of two that overlap, the first counts."""
    pieces = []
    position = 0
    for start, end, new in edits:
        if start >= position and new != data[start:end]:
            pieces += [data[position:start], new]
            position = end
    return b"".join([*pieces, data[position:]]) if pieces else data


class Vault:
    """Gives each secret a salted placeholder, and remembers secrets so as to replace them wherever they recur."""

    def __init__(self, salt: str) -> None:
        self._salt = salt.encode()
        self._placeholders: dict[bytes, bytes] = {}
        self._spellings: list[bytes] = []
        self._searchers: list[tuple[int, BytesAhoCorasick]] = []
        """Each finds the spellings from that position up to the next one's."""
        self._single_searchers: list[BytesAhoCorasick] = []
        """Each finds one of the spellings that come after those."""
        self._in_use: list[BytesAhoCorasick] = []
        """The searchers of both kinds, which between them find the first `_covered` spellings."""
        self._searchers_lock = threading.Lock()  # a replica's state is redacted on a thread
        self._searched = self._covered = self._reported = 0
        self.has_news = False
        self._remembered: dict[str, str] = {}
        self.known: set[str] = set()
        """The placeholders of the remembered secrets."""
        self.jwts: dict[bytes, bytes] = {}
        """The JSON Web Tokens among the secrets, by their placeholders."""
        self.state = self._salt
        """Equal for two vaults that would redact alike."""

    def __len__(self) -> int:
        return len(self._placeholders)

    def __contains__(self, value: str) -> bool:
        return to_bytes(value) in self._placeholders

    def digest(self, value: str) -> str:
        return hmac.digest(self._salt, to_bytes(value), "sha256")[:6].hex().translate(_HEX_TO_LETTERS)

    def placeholder(self, value: str, *, remember: bool = True) -> str:
        """Return a secret's placeholder. A remembered secret is replaced from then on."""
        if value in self._remembered:
            return self._remembered[value]
        if STAND_IN.fullmatch(value):
            return value
        placeholder = SECRET_PREFIX + self.digest(value)
        if JWT.fullmatch(value):
            self.jwts[placeholder.encode()] = to_bytes(value)
        if remember and is_distinctive(value) and value not in self:
            self._remember(value, placeholder)
            self._remembered[value] = placeholder
            self.known.add(placeholder)
        return placeholder

    def remember_after(self, before: str, value: str) -> None:
        """Replace a value from now on, but only where it follows this text."""
        self._remember(before + value, self.placeholder(value, remember=False), before)

    def _remember(self, text: str, placeholder: str, kept: str = "") -> None:
        """Replace a text, but for its start `kept`, also where a URL or JSON spells it differently."""
        for spelling, start in zip(_spellings(text), _spellings(kept), strict=True):
            if spelling not in self._placeholders:
                self._placeholders[spelling] = start + placeholder.encode()
                self._spellings.append(spelling)
                self.has_news = True
        self.state = hmac.digest(self.state, to_bytes(kept + placeholder), "sha256")

    def _catch_up(self) -> None:
        """Add a searcher for the new spellings. It takes in those that are no larger, so that few are ever needed."""
        start, end = self._searched, len(self._spellings)
        while self._searchers and start - self._searchers[-1][0] <= 4 * (end - start):
            start = self._searchers.pop()[0]
        self._searchers.append((start, searcher_for(self._spellings[start:])))
        self._searched = end
        self._single_searchers = []

    def _update_searchers(self) -> None:
        with self._searchers_lock:
            count = len(self._spellings)
            if count - self._searched > _MOST_SOUGHT_SINGLY:
                self._catch_up()
            for spelling in self._spellings[self._searched + len(self._single_searchers) :]:
                self._single_searchers.append(searcher_for([spelling]))
            self._in_use = [searcher for _, searcher in self._searchers] + self._single_searchers
            self._covered = count

    def replace_all(self, data: bytes) -> bytes:
        if self._covered < len(self._spellings):
            self._update_searchers()
        spans = []
        for searcher in self._in_use:
            spans += searcher.find_matches_as_indexes(data)
        if not spans:
            return data
        spans.sort(key=lambda span: (span[1], -span[2]))
        edits = [(_escape_start(data, start), end, self._placeholders[data[start:end]]) for _, start, end in spans]
        return spliced(data, edits)

    def blank_all(self, data: bytes) -> bytes:
        """Overwrite each known secret with as many `x`s. This is for a binary file, in which nothing may move."""
        for secret in self._spellings:
            data = data.replace(secret, b"x" * len(secret))
        return data

    def take_news(self) -> list[bytes]:
        """Return the secrets learned since the last time. What was redacted before then may still hold them."""
        news = self._spellings[self._reported :]
        self._reported = len(self._spellings)
        self.has_news = False
        return news


def _escape_start(data: bytes, start: int) -> int:
    """Move a start that splits an escaped backslash to before it. Half of one would break the JSON around it."""
    before = start
    while before and data[before - 1 : before + 1] == b"\\\\":
        before -= 1
    return start - (start - before) % 2


def _spellings(text: str) -> list[bytes]:
    if text.replace("-", "").replace("_", "").isalnum() and text.isascii():
        return [text.encode()] * 6
    escaped = json.dumps(text)[1:-1]
    raw = to_bytes(text)
    return [
        *map(to_bytes, (text, quote(raw), quote(raw, safe=""), quote_plus(raw), escaped, escaped.replace("/", "\\/")))
    ]
