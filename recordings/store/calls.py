"""Read and write the table of calls. The store hands over its queued calls together, so that they share one commit."""

import sqlite3
from collections import defaultdict
from dataclasses import replace
from typing import Any

from ..calls import Call, Session
from ..http.messages import Chunk, MessageCache, Reply
from ..searchers import searcher_for
from .bodies import StoredBodies, body_column, column_body
from .rows import BODY_COLUMNS, CALL_COLUMNS, call_row, forget_stored, prepack_request, row_call, storable

_INSERT = f"INSERT INTO calls (id, session_id, {', '.join(CALL_COLUMNS)}) VALUES (?, ?{', ?' * len(CALL_COLUMNS)})"
_UPDATE = f"UPDATE calls SET {', '.join(f'{column} = ?' for column in CALL_COLUMNS)} WHERE id = ?"
_SELECT = f"SELECT calls.id, name, {', '.join(f'calls.{column}' for column in CALL_COLUMNS)} FROM calls"
Queued = tuple[Session, Call, bool]
"""A call that waits to be written, with its session and whether only its stream's newest chunks are to be added."""
_CHUNKS_WRITTEN = MessageCache[int]("chunks written")


class StoredCalls:
    """Writes and reads the table of calls. Its methods that write must be called in a transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._bodies = StoredBodies(db)
        self._era = object()
        self._era_number = None

    def forget(self) -> None:
        """Forget the remembered ids of bodies, since none can be relied on after a rollback or a removal."""
        self._era = object()
        self._bodies.forget()

    def _check_era(self) -> None:
        (number,) = self._db.execute("SELECT value FROM settings WHERE name = 'era'").fetchone()
        if number != self._era_number:
            self._era_number = number
            self.forget()

    def end_era(self) -> None:
        """Tell every process that bodies have been deleted."""
        self._db.execute("UPDATE settings SET value = value + 1 WHERE name = 'era'")
        self._check_era()

    def prepare(self, session: Session, call: Call) -> None:
        """Do the part of a call's storing that needs neither its reply nor a transaction."""
        prepack_request(call, session, self._bodies)

    def write(self, queued: list[Queued]) -> None:
        """Insert the calls that are new, and bring the others up to date."""
        self._check_era()
        new: list[tuple[Call, tuple[Any, ...]]] = []
        for session, call, is_growing in queued:
            if is_growing and call.id is not None:
                self._add_chunks(call)
            elif call.id is None:
                new.append((call, (session.id, *call_row(call, session, self._bodies, self._era))))
            else:
                self._update(session, call)
        # The ids are chosen here, under the lock, so that one statement can insert all the rows.
        last = self._db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'calls'").fetchone()[0]
        rows = [(number, *row) for number, (_, row) in enumerate(new, last + 1)]
        try:
            self._db.executemany(_INSERT, rows)
        except UnicodeEncodeError:
            self._db.executemany(_INSERT.replace("INSERT", "REPLACE"), [list(map(storable, row)) for row in rows])
        for number, (call, _) in enumerate(new, last + 1):
            call.id = number

    def _update(self, session: Session, call: Call) -> None:
        row = list(map(storable, call_row(call, session, self._bodies, self._era)))
        if not self._db.execute(_UPDATE, [*row, call.id]).rowcount:
            raise sqlite3.IntegrityError("its call is gone")
        self._db.execute("DELETE FROM chunks WHERE call_id = ?", [call.id])

    def grow(self, reply: Reply, chunks: list[Chunk]) -> None:
        """Add events to a stream whose call is stored. The next write adds only those that it has not written."""
        forget_stored(reply)
        if _CHUNKS_WRITTEN.get(reply) is None:
            _CHUNKS_WRITTEN.put(reply, len(reply.chunks))
        reply.chunks += chunks

    def _add_chunks(self, call: Call) -> None:
        """Write a stream's newest events. They have rows of their own until it ends, and is stored whole."""
        assert call.reply is not None
        first = _CHUNKS_WRITTEN.get(call.reply) or 0
        _CHUNKS_WRITTEN.put(call.reply, len(call.reply.chunks))
        rows = [
            (call.id, position, at, body_column(data))
            for position, (at, data) in enumerate(call.reply.chunks[first:], first)
        ]
        self._db.executemany("INSERT OR REPLACE INTO chunks VALUES (?, ?, ?, ?)", rows)

    def read(self, where: str, values: list[Any]) -> list[Call]:
        """Return the calls that meet a condition, in the order that they began.

        Call it in a transaction, so that it sees one moment.
        """
        self._check_era()
        joined = f"JOIN sessions ON sessions.id = session_id WHERE {where}"
        rows = self._db.execute(f"{_SELECT} {joined} ORDER BY calls.started, calls.id", values).fetchall()
        try:
            bodies = self._bodies.load(row[column] for row in rows for column in BODY_COLUMNS)
            headers = {}
            calls = [row_call(row, bodies, headers, self._era) for row in rows]
        except KeyError as error:
            raise sqlite3.DatabaseError(f"the body {error} is missing") from None
        unfinished = [call.id for call in calls if call.state == "incomplete"]
        more = defaultdict(list)
        sql = "SELECT call_id, position, at, data FROM chunks"
        sql += " WHERE call_id IN (SELECT value FROM json_each(?)) ORDER BY call_id, position"
        for call_id, position, at, data in self._db.execute(sql, [str(unfinished)]):
            more[call_id].append((position, Chunk(at, column_body(data))))
        if not more:
            return calls
        for call in calls:
            if call.reply and call.id in more:
                later = [chunk for position, chunk in more[call.id] if position >= len(call.reply.chunks)]
                call.reply = replace(call.reply, chunks=call.reply.chunks + later)
        return calls

    def rewrite(self, sessions: list[Session], without: list[Session]) -> None:
        """Give each of `sessions` bodies of its own, and delete all other bodies of these and of `without`."""
        loaded = [(session, self.read("session_id = ?", [session.id])) for session in sessions]
        self._db.executemany("DELETE FROM bodies WHERE session_id = ?", [[each.id] for each in (*sessions, *without)])
        self.end_era()
        for session, calls in loaded:
            for call in calls:
                self._update(session, call)

    def holds(self, session: Session, secrets: list[bytes]) -> bool:
        """Whether any of its bodies has one of these, even a body that a call has since replaced."""
        ids = [body_id for (body_id,) in self._db.execute("SELECT id FROM bodies WHERE session_id = ?", [session.id])]
        bodies = (packed.unpacked() for packed in self._bodies.load(ids).values())
        loose = "SELECT path || query FROM calls WHERE session_id = ?1 UNION ALL"
        loose += " SELECT data FROM chunks JOIN calls ON calls.id = call_id WHERE session_id = ?1"
        others = (column_body(text) for (text,) in self._db.execute(loose, [session.id]).fetchall())
        searcher = searcher_for(secrets)
        return any(searcher.find_matches_as_indexes(data) for source in (bodies, others) for data in source)
