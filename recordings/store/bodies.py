"""The table of bodies. Each request repeats its conversation, so a body is kept as its change from an earlier one."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import StoreError
from ..http.compression import zstd

# Smaller ones stay as they are: they would gain little, and other tools can read them.
_SMALLEST_PACKED = 64
_LONGEST_CHAIN = 128
_CONTEXT = 2**14
_FIRST_COMPARED = 256
_LONGEST_ADDITION = 1500
# Above these sizes, new text is packed the quick way. A long reply is most often a list of like records, in which
# looking for repeats pays well. A long request is most often prose.
_LONG_REQUEST, _LONG_REPLY = 2**14, 2**20
_LITERAL_COMPRESSION = 1002  # zstd's ZSTD_c_literalCompressionMode, which Python has no name for
# It hardly looks for repeats, but unlike a plain quick level, it gives common bytes short codes.
_QUICK = zstd.ZstdCompressor(options={zstd.CompressionParameter.compression_level: -200, _LITERAL_COMPRESSION: 1})
_USUAL = zstd.ZstdCompressor(1)


def _shared_length(a: bytes, b: bytes, limit: int, *, at_end: bool) -> int:
    """Count the bytes that two bodies share at their start or their end.

    Most differ early, which the bits of two short pieces show. Beyond that it works by halving, since comparing
    slices is far quicker than a loop over bytes.
    """
    low = min(limit, _FIRST_COMPARED)
    pieces = (a[len(a) - low :], b[len(b) - low :]) if at_end else (a[:low], b[:low])
    order = "little" if at_end else "big"
    if unlike := int.from_bytes(pieces[0], order) ^ int.from_bytes(pieces[1], order):
        return low - (unlike.bit_length() + 7) // 8
    high = limit
    while low < high:
        middle = (low + high + 1) // 2
        is_shared = a[-middle : len(a) - low] == b[-middle : len(b) - low] if at_end else a[low:middle] == b[low:middle]
        if is_shared:
            low = middle
        else:
            high = middle - 1
    return low


def _context(base: bytes, head: int) -> tuple[zstd.ZstdDict, int] | None:
    """Return the part of the base around the change, which new text is likeliest to resemble."""
    start = max(0, head - _CONTEXT * 3 // 4)
    return zstd.ZstdDict(base[start : start + _CONTEXT], is_raw=True).as_prefix if len(base) - start >= 8 else None


@dataclass(eq=False, slots=True)
class Recent:
    """The one body of a chain that is kept unpacked, so that reading in order costs one step each."""

    last: tuple["Packed | None", bytes] = (None, b"")


@dataclass(eq=False, slots=True)
class Packed:
    """A stored body: the first `head` bytes of its base, then `data`, then the base's last `tail` bytes."""

    data: bytes
    is_compressed: bool = False
    base: "Packed | None" = None
    head: int = 0
    tail: int = 0
    recent: Recent = field(default_factory=Recent)

    def unpacked(self) -> bytes:
        known, body = self.recent.last
        chain = []
        link = self
        while link is not None and link is not known:
            chain.append(link)
            link = link.base
        body = body if link else b""
        for link in reversed(chain):
            base = memoryview(body)  # so that the shared parts are copied once
            body = b"".join((base[: link.head], link._middle(body), base[len(base) - link.tail :]))
        self.recent.last = self, body
        return body

    def _middle(self, base: bytes) -> bytes:
        try:
            return zstd.decompress(self.data, zstd_dict=_context(base, self.head)) if self.is_compressed else self.data
        except zstd.ZstdError as error:
            raise StoreError(f"A stored body is corrupt ({error}). Restore the store from a backup.") from error


def pack(body: bytes, base: bytes, depth: int, *, is_reply: bool = False) -> tuple[bool, int, int, bool, bytes]:
    """Pack a body as its change from a base.

    Return whether it builds on the base, its head, its tail, whether it is compressed, and its data.
    """
    if len(body) < _SMALLEST_PACKED:
        return False, 0, 0, False, body
    base = base if depth < _LONGEST_CHAIN else b""
    shortest = min(len(body), len(base))
    head = _shared_length(body, base, shortest, at_end=False)
    tail = _shared_length(body, base, shortest - head, at_end=True)
    middle = memoryview(body)[head : len(body) - tail]
    if len(middle) < _SMALLEST_PACKED:
        return bool(base), head, tail, False, bytes(middle)
    if base and head + tail < len(middle) // 8 and len(middle) > _LONGEST_ADDITION:
        # Mostly new, so the base would help little, and making a compressor for it costs more than the rest.
        compressor = _QUICK if len(middle) > (_LONG_REPLY if is_reply else _LONG_REQUEST) else _USUAL
        return True, head, tail, True, compressor.compress(middle, compressor.FLUSH_FRAME)
    return bool(base), head, tail, True, zstd.compress(middle, 3, zstd_dict=_context(base, head))


Lane = tuple[str, str, str]
"""A series of bodies that are likely to be alike: those of one kind of call, one upstream and one part of a call."""
_MOST_REMEMBERED = 2**26
_LANE_OVERHEAD = 300


class _Last(NamedTuple):
    """The latest body of a lane, and how long a chain it builds on."""

    id: int
    body: bytes
    depth: int


_NO_LAST = _Last(0, b"", 0)


class Prepacked(NamedTuple):
    """A body that was packed ahead of its storing. It serves only while `base` is still its lane's latest."""

    base: _Last
    packing: tuple[bool, int, int, bool, bytes]


def _pack_after(last: _Last, lane: Lane, body: bytes) -> tuple[bool, int, int, bool, bytes]:
    _, _, part = lane
    return pack(body, last.body, last.depth, is_reply=part == "reply")


def body_column(data: bytes) -> str | bytes:
    """Return a body as text where it is text, so that it reads well in other tools."""
    try:
        return data if b"\x00" in data else data.decode()
    except UnicodeDecodeError:
        return data


def column_body(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


class StoredBodies:
    """Writes and reads the table of bodies, and remembers each lane's latest so that the next can build on it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._lanes: dict[tuple[int | None, Lane], _Last] = {}
        self._size = 0

    def forget(self) -> None:
        self._lanes = {}
        self._size = 0

    def prepack(self, session_id: int | None, lane: Lane, body: bytes) -> Prepacked:
        last = self._lanes.get((session_id, lane), _NO_LAST)
        return Prepacked(last, _pack_after(last, lane, body))

    def put(self, session_id: int | None, lane: Lane, body: bytes, ready: Prepacked | None = None) -> int | None:
        """Store a body, and return its id. An empty body has no row."""
        if not body:
            return None
        key = session_id, lane
        last = self._lanes.get(key, _NO_LAST)
        if body == last.body:
            return last.id
        packing = ready.packing if ready and ready.base is last else _pack_after(last, lane, body)
        has_base, head, tail, is_compressed, data = packing
        row = (
            session_id,
            last.id if has_base else None,
            head,
            tail,
            is_compressed,
            data if is_compressed else body_column(data),
        )
        body_id = self._db.execute("INSERT INTO bodies VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
        self._lanes.pop(key, None)
        self._lanes[key] = _Last(body_id, body, last.depth + 1 if has_base else 0)
        self._size += len(body) - len(last.body) + (0 if last.id else _LANE_OVERHEAD)
        while self._size > _MOST_REMEMBERED:
            oldest = self._lanes.pop(next(iter(self._lanes)))
            self._size -= len(oldest.body) + _LANE_OVERHEAD
        return body_id

    def load(self, ids: Iterable[int | None]) -> dict[int | None, Packed]:
        """Load bodies by id, with the bodies that they build on."""
        found: dict[int | None, Packed] = {None: Packed(b"")}
        wanted = set(filter(None, ids))
        rows = self._db.execute(
            "WITH RECURSIVE needed (id) AS (SELECT value FROM json_each(?)"
            " UNION SELECT base FROM bodies JOIN needed USING (id))"
            " SELECT id, base, head, tail, compressed, data FROM bodies JOIN needed USING (id) ORDER BY id",
            [str(list(wanted))],
        )
        shared = Recent()  # by chains too short to deserve their own, or each would keep a body unpacked
        for body_id, base_id, head, tail, is_compressed, data in rows:
            base = found[base_id] if base_id else None
            if base and base.recent is shared:
                base.recent = Recent()
            found[body_id] = Packed(column_body(data), is_compressed, base, head, tail, base.recent if base else shared)
        return found
