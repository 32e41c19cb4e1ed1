"""Open a store's file, and bring it up to date."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from types import NoneType

from ..errors import StoreError
from .migrations import VERSIONS

APPLICATION_ID = int.from_bytes(b"Else")
BUSY_SECONDS = 10
LONGEST_LOG = 2**25
"""The bytes of write-ahead log at which SQLite itself copies it to the file, as part of a commit."""

# Without an adapter, sqlite3 looks for one by raising two errors for each such value. These change no value.
for kind, adapter in ((bool, int), (bytes, bytes), (NoneType, lambda value: value)):
    sqlite3.adapters.setdefault((kind, sqlite3.PrepareProtocol), adapter)


def _version(db: sqlite3.Connection, path: Path) -> int:
    version, application_id, tables = db.execute(
        "SELECT * FROM pragma_user_version, pragma_application_id, (SELECT count(*) FROM sqlite_master)"
    ).fetchone()
    if version > len(VERSIONS) and application_id in (0, APPLICATION_ID):
        raise StoreError(
            f"{path} was written by a newer Elsewise (schema version {version}; this one reads up to "
            f"{len(VERSIONS)}). Upgrade Elsewise. The file was left untouched."
        )
    if tables and application_id != APPLICATION_ID:
        raise StoreError(f"{path} is some other program's database. Choose another file with --store.")
    return version


def _switch_to_wal(db: sqlite3.Connection) -> None:
    """Turn on the write-ahead log, and retry while the file is locked.

    SQLite does not wait for a lock here, and several processes may be making the store at once.
    """
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchone()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    """Take all the steps that the file lacks, or none."""
    from .tables import Tables

    db = Tables(connection)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        # Read again under the lock: another process may have got here first.
        for steps in VERSIONS[_version(connection, path) :]:
            for step in steps:
                step(db)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(VERSIONS)}")


def _page_size(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA page_size").fetchone()[0]


def checkpoint(path: Path) -> int:
    """Copy what it can of the write-ahead log into the file, through a connection of its own, and wait for nobody.

    Return the log's length in bytes if all of it was copied, and otherwise 0.
    """
    address = f"{path.absolute().as_uri()}?mode=rw"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0, uri=True)) as db:
        is_busy, pages, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        return 0 if is_busy or copied < pages else pages * _page_size(db)
    return 0


def connect(path: Path) -> sqlite3.Connection:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
    try:
        version = _version(db, path)
        if version == 0:
            path.chmod(0o600)  # SQLite gives its side files the same mode
            db.execute("PRAGMA page_size = 8192")  # a commit makes two system calls for each page
        _switch_to_wal(db)
        for pragma in ("synchronous = NORMAL", "foreign_keys = ON", "secure_delete = ON"):
            db.execute(f"PRAGMA {pragma}")
        db.execute(f"PRAGMA wal_autocheckpoint = {LONGEST_LOG // _page_size(db)}")
        if version < len(VERSIONS):
            _migrate(db, path)
    except BaseException:
        db.close()
        raise
    db.row_factory = sqlite3.Row
    return db
