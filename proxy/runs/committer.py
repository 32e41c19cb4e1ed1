"""Group commit: the calls that are saved at about the same moment share one transaction.

It never waits for another process's lock, which would stop the loop. The queue is kept, and tried again in a moment.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

from ...recordings.calls import Session
from ...recordings.errors import StoreBusy, StoreError
from ...recordings.store import connection
from ...recordings.store.store import Store

log = logging.getLogger("elsewise")
# What no live system said may wait this long to be written.
_LAG_SECONDS = 0.01
_POLL_SECONDS = 0.003
_RETRY_SECONDS = 2
_KEEP_SERVING_SECONDS = 0.25
_MOST_QUEUED = 100_000
_FLUSHES_PER_CHECKPOINT = 100
_LONG_LOG = connection.LONGEST_LOG // 2
# A commit costs more than storing two calls. So under load it waits this many turns of the loop for more.
_COMMIT_DELAY_TURNS = 4


class _Waiter(NamedTuple):
    """A call that may not go on until its session's queued writes are committed."""

    session: Session
    done: asyncio.Future[None]
    since: float


class Committer:
    """Writes the store's queue in batches, and tells each session of its own failures."""

    def __init__(self, store: Store, *, keep_serving: bool) -> None:
        self._store = store
        self._keep_serving = keep_serving
        self._waiting: list[_Waiter] = []
        self._chores: deque[tuple[Session, Callable[[], object]]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._failures: dict[str, StoreError] = {}
        self._resting_until = 0.0
        self._locked_since: float | None = None
        self._has_warned_of_lock = False
        self._flushes = 0
        self._was_shared = False
        """Whether several calls waited for the last commit."""
        self._checkpoint: asyncio.Future[None] | None = None

    def soon(self, session: Session) -> None:
        """Have the queue written in a moment.

        Raises StoreError if this session's last write failed, so that no failure passes unseen.
        """
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LAG_SECONDS, self.flush)
        if self._failures and (error := self._failures.pop(session.name, None)):
            raise error

    async def now(self, session: Session) -> None:
        """Wait until the queue is written. Raises StoreError if that fails, unless the user chose to keep serving."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush_after, _COMMIT_DELAY_TURNS if self._was_shared else 0)
        self._waiting.append(_Waiter(session, done := loop.create_future(), time.monotonic()))
        await done

    def _flush_after(self, turns: int) -> None:
        if turns:
            asyncio.get_running_loop().call_soon(self._flush_after, turns - 1)
        else:
            self.flush()

    def add_session(self, session: Session, *, rename: bool) -> None:
        """Store a new session. If the store is locked, it gets its name now and its id when the queue is written."""
        try:
            with self._store.without_waiting():
                self._store.add_session(session, rename=rename)
        except StoreBusy:
            self._store.name_session(session, rename=rename)
            self.save_session(session)

    def save_session(self, session: Session) -> None:
        self._store.queue_session(session)
        self._flush_unless_locked()

    def do(self, session: Session, chore: Callable[[], object]) -> None:
        """Write the queue, and then do some other work on the store. If the store is locked, the work may run again."""
        self._chores.append((session, chore))
        self._flush_unless_locked()

    def _flush_unless_locked(self) -> None:
        if self._locked_since is None:
            self.flush()

    def flush(self) -> None:
        """Write the store's queue, and tell each session that waits whether its calls were kept."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        try:
            with self._store.without_waiting():
                failures = self._write()
        except StoreBusy as error:
            self._wait_for_lock(error)
            return
        self._locked_since = None
        self._has_warned_of_lock = False
        self._checkpoint_if_due()
        if failures and self._keep_serving:
            log.warning("%s Traffic is passing unrecorded.", next(iter(failures.values())))
            self._resting_until = time.monotonic() + _RETRY_SECONDS
            failures = {}
        waiting, self._waiting = self._waiting, []
        self._was_shared = len(waiting) > 1
        for waiter in waiting:
            _tell(waiter, failures.get(waiter.session.name))
        if failures:
            told = {waiter.session.name for waiter in waiting}
            self._failures |= {name: error for name, error in failures.items() if name not in told}

    def _write(self) -> dict[str, StoreError]:
        """Write the queue and do the chores. Return each session's error, if it had one."""
        if time.monotonic() < self._resting_until:
            self._store.drop_queued_calls()
            return {}
        failures = self._store.flush()
        while self._chores:
            session, chore = self._chores.popleft()
            try:
                chore()
            except StoreBusy:
                self._chores.appendleft((session, chore))
                self._failures |= failures
                raise
            except StoreError as error:
                failures[session.name] = error
        return failures

    def _checkpoint_if_due(self) -> None:
        self._flushes += 1
        if self._flushes >= _FLUSHES_PER_CHECKPOINT and (self._checkpoint is None or self._checkpoint.done()):
            self._flushes = 0
            self._checkpoint = asyncio.create_task(self._copy_log())

    async def _copy_log(self) -> None:
        """Copy the write-ahead log to the file on a thread, so that SQLite need not do that in a commit.

        A log starts again only if no commit came during its copying. So the last pages of a long one are copied here.
        """
        if await asyncio.to_thread(connection.checkpoint, self._store.path) > _LONG_LOG:
            connection.checkpoint(self._store.path)

    def _wait_for_lock(self, error: StoreBusy) -> None:
        """Arrange to try again, and let go of the calls that have waited long enough."""
        moment = time.monotonic()
        self._locked_since = self._locked_since or moment
        self._timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self.flush)
        if self._store.queue_length > _MOST_QUEUED:
            self._store.drop_queued_calls()
            overdue = self._waiting
        elif self._keep_serving:
            overdue = self._waiting if moment - self._locked_since > _KEEP_SERVING_SECONDS else []
        else:
            overdue = [each for each in self._waiting if moment - each.since > connection.BUSY_SECONDS]
        self._waiting = self._waiting[len(overdue) :]
        for waiter in overdue:
            _tell(waiter, None if self._keep_serving else error)
        if overdue and self._keep_serving and not self._has_warned_of_lock:
            self._has_warned_of_lock = True
            log.warning("%s Traffic is passing, and is kept in memory until it can be stored.", error)

    def tolerating(self) -> AbstractContextManager[object]:
        """Return a context for other uses of the store. It ignores a failure if the user chose to keep serving."""
        return suppress(StoreError) if self._keep_serving else nullcontext()

    async def close(self) -> None:
        """Write what is left, as soon as the store is free. Warn of what cannot be written in time."""
        self._resting_until = 0
        deadline = time.monotonic() + connection.BUSY_SECONDS
        self.flush()
        while self._locked_since and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        if self._timer:
            self._timer.cancel()
        self._store.drop_queue()
        if self._checkpoint:
            await self._checkpoint
        reason = "Another process has held the store for too long." if self._locked_since else ""
        reason = next(iter(self._failures.values()), reason)
        if self._store.dropped:
            log.warning("%d call(s) could not be stored. %s", len(self._store.dropped), reason)
        elif reason:
            log.warning("A session's last changes could not be stored. %s", reason)


def _tell(waiter: _Waiter, error: StoreError | None) -> None:
    if waiter.done.done():  # its client has left
        return
    if error:
        waiter.done.set_exception(error)
    else:
        waiter.done.set_result(None)
