"""The SQLite store. What is queued is written by a flush; any other write has committed when its method returns."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ..calls import Call, Session
from ..errors import StoreBusy, StoreError, UsageError, did_you_mean
from ..http.messages import Chunk
from . import connection
from .calls import StoredCalls
from .queue import Dropped, WriteQueue
from .rows import row_session, session_row, storable

if TYPE_CHECKING:
    from .tables import Tables

_FIXES = {
    sqlite3.SQLITE_FULL: "Free some disk space.",
    sqlite3.SQLITE_IOERR: "Check that the disk is not full.",
    sqlite3.SQLITE_BUSY: "Another process has held it for too long; end that one.",
    sqlite3.SQLITE_NOTADB: "It is not an Elsewise store; choose another file with --store.",
    sqlite3.SQLITE_CORRUPT: "Restore a backup, or salvage it with the sqlite3 command `.recover`.",
}

_REAL_SESSIONS = (
    "SELECT *, (SELECT count(*) FROM calls WHERE session_id = sessions.id) AS call_count FROM sessions"
    " WHERE family = ? AND mode IN ('record', 'import', 'shadow', 'widen') AND recording IS NULL"
)


class SessionSize(NamedTuple):
    """Which session it is, and how many calls it has."""

    id: int
    started: float
    calls: int


class Store:
    """One SQLite file of sessions and their calls.

    Its methods are those that a proxy needs as it starts and serves, so they use `sqlite3` alone. Everything else in
    this package takes a store, and works through `reading` and `writing`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._errors():
            self._db = connection.connect(path)
        self._log_needs_wiping = False
        self._waits = self._connection_waits = True
        self._calls_table = StoredCalls(self._db)
        self._queue = WriteQueue()
        self.dropped = Dropped()
        self.salt: str = self.query("SELECT value FROM settings WHERE name = 'salt'")[0][0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._db):
            self._flush_or_raise()
            if self._log_needs_wiping:
                self.wipe_log(wait=True)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the writes inside all or nothing. An inner transaction joins the outer."""
        if self._db.in_transaction:
            yield
            return
        try:
            with self._errors(), self._db:
                self._set_busy_timeout(self._waits)
                self._db.execute("BEGIN IMMEDIATE")
                yield
        except BaseException:
            self._calls_table.forget()
            raise

    @contextmanager
    def reading(self) -> Iterator["Tables"]:
        """Give the tables through sqlite-utils. An error of SQLite's becomes a StoreError."""
        from .tables import Tables

        with self._errors():
            self._set_busy_timeout(self._waits)
            yield Tables(self._db)

    @contextmanager
    def writing(self) -> Iterator["Tables"]:
        """Give the tables through sqlite-utils, in a transaction."""
        with self.reading() as tables, self.transaction():
            yield tables

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        """Have a write in the block raise StoreBusy at once if the store is locked. A flush then keeps its queue."""
        waited, self._waits = self._waits, False
        try:
            yield
        finally:
            self._waits = waited

    def _set_busy_timeout(self, waits: bool) -> None:
        if waits != self._connection_waits:
            self._connection_waits = waits
            self._db.execute(f"PRAGMA busy_timeout = {int(connection.BUSY_SECONDS * 1000) if waits else 0}")

    def add_session(self, session: Session, *, rename: bool = False) -> None:
        with self.transaction():
            self.name_session(session, rename=rename)
            session.id = self._insert("sessions", session_row(session))

    def name_session(self, session: Session, *, rename: bool) -> None:
        """Make a new session ready to store. With `rename`, a taken name gets a number; without, it is an error."""
        if rename:
            session.name = self.free_name(session.name)
        elif self.is_taken(session.name):
            raise UsageError(
                f"A session named {session.name!r} is already in {self.path}. "
                "Choose another name, add to it with --append, or remove it with `elsewise rm`."
            )
        session.salt = session.salt or self.salt

    def update_session(self, session: Session) -> None:
        """Save all of a session but its outcome, which another process may have attached by now."""
        with self.transaction():
            self._update("sessions", session.id, {k: v for k, v in session_row(session).items() if k != "outcome"})

    def set_outcome(self, session: Session, outcome: str | None) -> None:
        session.outcome = outcome
        with self.transaction():
            self._update("sessions", session.id, {"outcome": session_row(session)["outcome"]})

    def free_name(self, wanted: str) -> str:
        names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        return next(name for name in names if not self.is_taken(name))

    def is_taken(self, name: str) -> bool:
        is_queued = any(session.name == name for session in self._queue.sessions.values())
        return is_queued or bool(self.query("SELECT 1 FROM sessions WHERE name = ?", name))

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

    def numbered(self, number: int) -> Session | None:
        return next(iter(self._sessions("id = ?", number)), None)

    def real_sessions(self, family: str) -> Iterator[tuple[Session, int]]:
        """Yield a family's sessions that can hold a real system's answers, newest first, with their call counts."""
        rows = self.query(f"{_REAL_SESSIONS} ORDER BY id DESC", family)
        return ((row_session(row), row["call_count"]) for row in rows)

    def real_session_sizes(self, family: str) -> list[SessionSize]:
        """Return enough of a family's real sessions, oldest first, to tell when one has come, gone or grown."""
        # As one row, since each row gives up the GIL, and is slow to get it back from a thread that is learning.
        sizes = f"SELECT json_group_array(json_array(id, started, call_count)) FROM ({_REAL_SESSIONS})"
        return sorted(map(SessionSize._make, json.loads(self.query(sizes, family)[0][0])))

    def extra_reads_of(self, *recordings: str) -> list[Session]:
        """Return the sessions that hold the extra reads made for these recordings."""
        is_for_one = "json_extract(tags, '$.widens') IN (SELECT value FROM json_each(?))"
        return self._sessions(f"mode = 'widen' AND {is_for_one}", json.dumps(recordings))

    def call_counts(self) -> dict[int, int]:
        return dict(map(tuple, self.query("SELECT session_id, count(*) FROM calls GROUP BY session_id")))

    def run_count(self, recording: str) -> int:
        queued = sum(each.recording == recording and each.id is None for each in self._queue.sessions.values())
        return queued + self.query("SELECT count(*) FROM sessions WHERE recording = ?", recording)[0][0]

    def delete(self, session: Session, runs: list[Session]) -> None:
        """Delete a session. Its `runs` point to its bodies, so they are given their own."""
        with self.transaction():
            self._calls_table.rewrite(runs, [session])
            self._db.execute("DELETE FROM sessions WHERE id = ?", [session.id])

    def runs_of(self, session: Session) -> list[Session]:
        """Return a session's runs, and those runs' runs: all that may point to its bodies."""
        known = {session.name}
        found = []
        newest = [session]
        while newest:
            runs = [run for each in newest for run in self._sessions("recording = ?", each.name)]
            newest = [run for run in runs if run.name not in known]
            known |= {run.name for run in newest}
            found += newest
        return found

    def drop_unused_states(self) -> None:
        self.query(
            "DELETE FROM states WHERE digest NOT IN"
            " (SELECT atom FROM sessions, json_tree(setup) WHERE path LIKE '%states%' AND atom IS NOT NULL)"
        )

    def wipe_log(self, *, wait: bool = False) -> None:
        """Empty the write-ahead log, in which deleted and replaced data lives on.

        A reader in another process blocks that, so it is tried again on closing. SQLite's own waiting is not used,
        since it would hold the write lock meanwhile.
        """
        self._log_needs_wiping = True
        deadline = time.monotonic() + (connection.BUSY_SECONDS if wait else 0)
        while not self._db.in_transaction:
            with self._errors():
                self._set_busy_timeout(False)
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # does the slow part with no lock
                self._log_needs_wiping = bool(self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0])
            if not self._log_needs_wiping or time.monotonic() >= deadline:
                return
            time.sleep(0.05)

    def queue_session(self, session: Session) -> None:
        """Queue a session to be inserted, or brought up to date."""
        self._queue.sessions[id(session)] = session

    def prepare_call(self, session: Session, call: Call) -> None:
        """Pack the request of a call that will be queued when its reply has come."""
        self._calls_table.prepare(session, call)

    def queue_call(self, session: Session, call: Call) -> None:
        """Queue a call to be inserted, or brought up to date."""
        self._queue.calls[call] = session, call, False

    def queue_chunks(self, session: Session, call: Call, chunks: list[Chunk]) -> None:
        assert call.reply is not None
        self._calls_table.grow(call.reply, chunks)
        self._queue.calls.setdefault(call, (session, call, True))

    @property
    def queue_length(self) -> int:
        return len(self._queue)

    def flush(self) -> dict[str, StoreError]:
        """Write the queue. If that fails, return the error under the name of each session whose writes were lost."""
        queue, self._queue = self._queue, WriteQueue()
        try:
            error = self._write(queue) if queue else None
            if error and isinstance(error.__cause__, sqlite3.IntegrityError) and not self._db.in_transaction:
                self._forget_removed(queue)
                error = self._write(queue)
        except StoreBusy:
            self._queue = queue
            raise
        if error is None:
            return {}
        self.dropped.add(queue.calls)
        return {session.name: error for session in queue.owners()}

    def _forget_removed(self, queue: WriteQueue) -> None:
        """Have what another process removed stored anew. A session that is still in use so begins again."""
        for session in queue.owners():
            if self.numbered(session.id or 0) is None:
                session.id = None
        for call in queue.calls:
            if not self.query("SELECT 1 FROM calls WHERE id = ?", call.id):
                call.id = None

    def drop_queued_calls(self) -> None:
        """Give up the queued calls, and count them as dropped."""
        self.dropped.add(self._queue.calls)
        self._queue.calls = {}

    def drop_queue(self) -> None:
        self.drop_queued_calls()
        self._queue = WriteQueue()

    def _write(self, queue: WriteQueue) -> StoreError | None:
        new: list[Session | Call] = []
        try:
            with self.transaction(), self._errors():
                new += [call for call in queue.calls if call.id is None]
                for session in queue.owners():
                    if session.id is None:
                        new.append(session)
                        self.add_session(session, rename=True)
                    elif id(session) in queue.sessions:
                        self.update_session(session)
                self._calls_table.write(list(queue.calls.values()))
        except StoreError as error:
            for each in new:
                each.id = None
            if isinstance(error, StoreBusy) and not self._waits:
                raise
            return error
        return None

    def _flush_or_raise(self) -> None:
        if failures := self.flush():
            raise next(iter(failures.values()))

    def save_calls(self, session: Session, calls: Iterable[Call]) -> None:
        for call in calls:
            self.queue_call(session, call)
        self._flush_or_raise()

    def holds(self, session: Session, secrets: list[bytes]) -> bool:
        """Whether any of these secrets is in a session's stored bodies or addresses."""
        self._flush_or_raise()
        with self._errors():
            return self._calls_table.holds(session, secrets)

    def purge(self, session: Session) -> None:
        """Wipe the bodies that a session's calls once had, and have no longer."""
        self._flush_or_raise()
        with self.transaction(), self._errors():
            self._calls_table.rewrite([session, *self.runs_of(session)], [])
        self.wipe_log()

    def calls(self, session: Session) -> list[Call]:
        """Return a session's calls, in the order that they began."""
        self._flush_calls_of(session)
        return self._calls("session_id = ?", session.id)

    def tool_calls(self, session: Session) -> list[Call]:
        self._flush_calls_of(session)
        return self._calls("session_id = ? AND kind = 'tool'", session.id)

    def first_model_call(self, session: Session) -> Call | None:
        self._flush_calls_of(session)
        first = "SELECT min(id) FROM calls WHERE session_id = ? AND kind = 'model' AND method = 'POST'"
        return next(iter(self._calls(f"calls.id = ({first})", session.id)), None)

    def calls_by_id(self, ids: list[int]) -> list[Call]:
        return self._calls("calls.id IN (SELECT value FROM json_each(?))", json.dumps(ids))

    def asked_calls(self, family: str) -> list[Call]:
        """Return one call from a family's recordings for each way that a model's tool call was carried out."""
        return self._calls(
            "calls.id IN (SELECT min(calls.id) FROM calls JOIN sessions ON sessions.id = session_id WHERE family = ?"
            " AND mode IN ('record', 'import') AND asked_as IS NOT NULL"
            " GROUP BY asked_as, door, source, method, effect, declared)",
            family,
        )

    def latest_recordings(self, family: str, count: int) -> list[Session]:
        latest = "SELECT id FROM sessions WHERE family = ? AND mode = 'record' AND ended ORDER BY id DESC LIMIT ?"
        return self._sessions(f"id IN ({latest})", family, count)

    def _sessions(self, where: str, *values: Any) -> list[Session]:
        return [row_session(row) for row in self.query(f"SELECT * FROM sessions WHERE {where} ORDER BY id", *values)]

    def _flush_calls_of(self, session: Session) -> None:
        if any(owner.name == session.name for owner, _, _ in self._queue.calls.values()):
            self._flush_or_raise()

    def _calls(self, where: str, *values: Any) -> list[Call]:
        with self._errors():
            self._db.execute("SAVEPOINT reading")  # so that another process's writes cannot come between the queries
            try:
                return self._calls_table.read(where, list(map(storable, values)))
            finally:
                self._db.execute("RELEASE reading")

    def _insert(self, table: str, row: dict[str, Any]) -> int:
        marks = ", ".join("?" * len(row))
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})"
        return self._db.execute(sql, [*row.values()]).lastrowid or 0

    def _update(self, table: str, row_id: int | None, row: dict[str, Any]) -> None:
        assignments = ", ".join(f"{column} = ?" for column in row)
        self._db.execute(f"UPDATE {table} SET {assignments} WHERE id = ?", [*row.values(), row_id])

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
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            fix = _FIXES.get(code, "Check the path and its permissions.")
            kind = StoreBusy if code == sqlite3.SQLITE_BUSY else StoreError
            raise kind(f"The store {self.path} cannot be used: {error}. {fix}") from error
        except OSError as error:
            raise StoreError(f"The store {self.path} cannot be opened: {error.strerror}. Check the path.") from error
