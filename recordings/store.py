"""The SQLite store. Every method that writes has committed by the time it returns."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Self

from . import schema
from .calls import Call, Session
from .errors import StoreError, UsageError, did_you_mean
from .messages import Chunk
from .rows import body_column, call_row, column_body, row_call, row_session, session_row, storable

_FIXES = {
    sqlite3.SQLITE_FULL: "Free some disk space.",
    sqlite3.SQLITE_IOERR: "Check that the disk is not full.",
    sqlite3.SQLITE_BUSY: f"Another process has held it for over {schema.BUSY_SECONDS} s; end that one.",
    sqlite3.SQLITE_NOTADB: "It is not an Elsewise store; choose another file with --store.",
    sqlite3.SQLITE_CORRUPT: "Restore a backup, or salvage it with the sqlite3 command `.recover`.",
}


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._errors():
            self._db = schema.connect(path)
        self._log_needs_wiping = False
        self.salt: str = self.query("SELECT value FROM settings WHERE name = 'salt'")[0][0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._db):
            if self._log_needs_wiping:
                self.wipe_log(wait=True)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. An inner one joins the outer."""
        if self._db.in_transaction:
            yield
            return
        with self._errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def add_session(self, session: Session, *, rename: bool = False) -> None:
        """With `rename`, a name that is taken gets a number; without, it is an error."""
        with self.transaction():
            if rename:
                session.name = self.free_name(session.name)
            elif self.find(session.name):
                raise UsageError(
                    f"A session named {session.name!r} is already in {self.path}. "
                    "Choose another name, add to it with --append, or remove it with `elsewise rm`."
                )
            session.salt = session.salt or self.salt
            session.id = self._insert("sessions", session_row(session))

    def update_session(self, session: Session) -> None:
        """All but its outcome, which another process may have attached by now."""
        with self.transaction():
            self._update("sessions", session.id, {k: v for k, v in session_row(session).items() if k != "outcome"})

    def set_outcome(self, session: Session, outcome: str | None) -> None:
        session.outcome = outcome
        with self.transaction():
            self._update("sessions", session.id, {"outcome": session_row(session)["outcome"]})

    def free_name(self, wanted: str) -> str:
        names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        return next(name for name in names if not self.query("SELECT 1 FROM sessions WHERE name = ?", name))

    def find(self, name: str) -> Session | None:
        return next(iter(self._sessions("name = ?", name)), None)

    def find_import(self, digest: str) -> list[Session]:
        return self._sessions("digest = ?", digest)

    def session(self, name: str) -> Session:
        if session := self.find(name):
            return session
        names = [row[0] for row in self.query("SELECT name FROM sessions ORDER BY id DESC LIMIT 2000")]
        raise UsageError(
            f"No session named {name!r} in {self.path}.{did_you_mean(name, names)} `elsewise ls` lists them."
        )

    def sessions(self, family: str | None = None) -> list[Session]:
        return self._sessions("1") if family is None else self._sessions("family = ?", family)

    def models_of(self, name: str) -> list[str]:
        """As a session's calls resolved them, or else as its import named it."""
        rows = self.query(
            "SELECT DISTINCT coalesce(calls.model, sessions.model) AS found FROM sessions LEFT JOIN calls"
            " ON session_id = sessions.id AND kind = 'model' WHERE name = ? AND found IS NOT NULL ORDER BY found",
            name,
        )
        return [model for (model,) in rows]

    def real_sessions(self, family: str) -> list[tuple[Session, int]]:
        """Those of a family that can hold answers from a real system, each with its number of calls."""
        rows = self.query(
            "SELECT *, (SELECT count(*) FROM calls WHERE session_id = sessions.id) AS call_count FROM sessions"
            " WHERE family = ? AND mode IN ('record', 'import', 'shadow') AND recording IS NULL ORDER BY id",
            family,
        )
        return [(row_session(row), row["call_count"]) for row in rows]

    def call_counts(self) -> dict[int, int]:
        return dict(map(tuple, self.query("SELECT session_id, count(*) FROM calls GROUP BY session_id")))

    def run_count(self, recording: str) -> int:
        return self.query("SELECT count(*) FROM sessions WHERE recording = ?", recording)[0][0]

    def remove(self, names: Sequence[str]) -> None:
        with self.transaction():
            for session in [self.session(name) for name in names]:
                self._db.execute("DELETE FROM sessions WHERE id = ?", [session.id])
                if session.recording is None:  # a model's cached answers may quote it
                    self._db.execute("DELETE FROM emulations WHERE family = ?", [session.family])
            self.drop_unused_states()
        self.wipe_log()

    def drop_unused_states(self) -> None:
        self.query(
            "DELETE FROM states WHERE digest NOT IN"
            " (SELECT atom FROM sessions, json_tree(setup) WHERE path LIKE '%states%' AND atom IS NOT NULL)"
        )

    def wipe_log(self, *, wait: bool = False) -> None:
        """Deleted and replaced data lives on in the write-ahead log until it is emptied.

        A reader in another process blocks that, so it is tried again on closing.
        """
        if self._db.in_transaction:
            self._log_needs_wiping = True
            return
        self.query(f"PRAGMA busy_timeout = {schema.BUSY_SECONDS * 1000 * wait}")
        self._log_needs_wiping = bool(self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0])
        self.query(f"PRAGMA busy_timeout = {schema.BUSY_SECONDS * 1000}")

    def save_call(self, session: Session, call: Call, *, with_chunks: bool = True) -> None:
        """Insert the call, or bring its row up to date."""
        with self.transaction():
            row, call_id = call_row(call), call.id
            if call_id is None:
                call_id = self._insert("calls", row | {"session_id": session.id})
            else:
                self._update("calls", call_id, row)
                if with_chunks:
                    self._db.execute("DELETE FROM chunks WHERE call_id = ?", [call_id])
            if with_chunks and call.reply:
                self._insert_chunks(call_id, 0, call.reply.chunks)
        call.id = call_id

    def append_chunks(self, call: Call, chunks: list[Chunk]) -> None:
        assert call.id is not None and call.reply is not None
        with self.transaction():
            self._insert_chunks(call.id, len(call.reply.chunks), chunks)
        call.reply.chunks += chunks

    def calls(self, session: Session) -> list[Call]:
        """In the order that they began."""
        return self._calls("session_id = ?", session.id)

    def tool_calls(self, session: Session) -> list[Call]:
        return self._calls("session_id = ? AND kind = 'tool'", session.id)

    def call_number(self, call: Call) -> int:
        """Its place in its session, from 1."""
        sql = "SELECT count(*) FROM calls, calls AS this WHERE this.id = ? AND calls.session_id = this.session_id"
        return self.query(f"{sql} AND (calls.started, calls.id) <= (this.started, this.id)", call.id)[0][0]

    def calls_holding(self, session: Session, data: bytes) -> list[Call]:
        return self._calls(
            "session_id = ? AND (instr(CAST(request_body AS BLOB), ?)"
            " OR instr(CAST(path || query || request_headers || coalesce(reply_headers, '') AS BLOB), ?)"
            " OR EXISTS (SELECT 1 FROM chunks WHERE call_id = calls.id AND instr(CAST(data AS BLOB), ?)))",
            session.id,
            *[data] * 3,
        )

    def asked_calls(self, family: str) -> list[Call]:
        """From a family's recordings, one call for each way that a tool a model asked for was carried out."""
        return self._calls(
            "id IN (SELECT min(calls.id) FROM calls JOIN sessions ON sessions.id = session_id WHERE family = ?"
            " AND mode IN ('record', 'import') AND asked_as IS NOT NULL"
            " GROUP BY asked_as, door, source, method, effect, declared)",
            family,
        )

    def _sessions(self, where: str, *values: Any) -> list[Session]:
        return [row_session(row) for row in self.query(f"SELECT * FROM sessions WHERE {where} ORDER BY id", *values)]

    def _calls(self, where: str, *values: Any) -> list[Call]:
        # The calls are read first, so a call that another process is finishing never lacks its chunks.
        rows = self.query(f"SELECT * FROM calls WHERE {where} ORDER BY started, id", *values)
        chunks = defaultdict(list)
        for call_id, at, data in self.query(
            f"SELECT call_id, at, data FROM chunks WHERE call_id IN (SELECT id FROM calls WHERE {where})"
            " ORDER BY call_id, position",
            *values,
        ):
            chunks[call_id].append(Chunk(at, column_body(data)))
        return [row_call(row, chunks[row["id"]]) for row in rows]

    def _insert(self, table: str, row: dict[str, Any]) -> int:
        marks = ", ".join("?" * len(row))
        return (
            self._db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()]).lastrowid or 0
        )

    def _update(self, table: str, row_id: int | None, row: dict[str, Any]) -> None:
        assignments = ", ".join(f"{column} = ?" for column in row)
        self._db.execute(f"UPDATE {table} SET {assignments} WHERE id = ?", [*row.values(), row_id])

    def _insert_chunks(self, call_id: int, first: int, chunks: list[Chunk]) -> None:
        rows = [(call_id, position, at, body_column(data)) for position, (at, data) in enumerate(chunks, first)]
        self._db.executemany("INSERT INTO chunks VALUES (?, ?, ?, ?)", rows)

    def query(self, sql: str, *values: Any) -> list[sqlite3.Row]:
        with self._errors():
            return self._db.execute(sql, [storable(value) for value in values]).fetchall()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise StoreError(f"The session was removed from {self.path} while it was running ({error}).") from error
        except sqlite3.DatabaseError as error:
            fix = _FIXES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "Check the path and its permissions.")
            raise StoreError(f"The store {self.path} cannot be used: {error}. {fix}") from error
        except OSError as error:
            raise StoreError(f"The store {self.path} cannot be opened: {error.strerror}. Check the path.") from error
