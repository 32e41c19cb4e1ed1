"""The table of bodies. Each belongs to one session, and a replayed call points to its recording's."""

import sqlite3
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from .packing import Packed, Recent, pack

_MOST_REMEMBERED = 2**26


class _Last(NamedTuple):
    id: int
    body: bytes
    depth: int


def body_column(data: bytes) -> str | bytes:
    """Text where it is text, so that it reads well in other tools."""
    try:
        return data if b"\x00" in data else data.decode()
    except UnicodeDecodeError:
        return data


def column_body(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


class StoredBodies:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._lanes: dict[Hashable, _Last] = {}
        self._size = 0

    def forget(self) -> None:
        self._lanes, self._size = {}, 0

    def put(self, session_id: int | None, lane: Hashable, body: bytes) -> int | None:
        """A lane is a series of bodies that are likely to be alike. An empty body has no row."""
        if not body:
            return None
        key = session_id, lane
        last = self._lanes.get(key) or _Last(0, b"", 0)
        if body == last.body:
            return last.id
        has_base, head, tail, is_compressed, data = pack(body, last.body, last.depth)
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
        self._size += len(body) - len(last.body) + (0 if last.id else 300)
        while self._size > _MOST_REMEMBERED:
            self._size -= len(self._lanes.pop(next(iter(self._lanes))).body) + 300
        return body_id

    def load(self, ids: Iterable[int | None]) -> dict[int | None, Packed]:
        """With the bodies that they build on."""
        found: dict[int | None, Packed] = {None: Packed(b"")}
        rows = self._db.execute(
            "WITH RECURSIVE needed (id) AS (SELECT value FROM json_each(?)"
            " UNION SELECT base FROM bodies JOIN needed USING (id))"
            " SELECT id, base, head, tail, compressed, data FROM bodies JOIN needed USING (id) ORDER BY id",
            [str(list(set(filter(None, ids))))],
        )
        shared = Recent()  # by chains too short to deserve their own, or each would keep a body unpacked
        for body_id, base_id, head, tail, is_compressed, data in rows:
            base = found[base_id] if base_id else None
            if base and base.recent is shared:
                base.recent = Recent()
            found[body_id] = Packed(column_body(data), is_compressed, base, head, tail, base.recent if base else shared)
        return found
