"""Opening the database file: its schema, its settings, and what its errors mean."""

from __future__ import annotations

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from synaptum.stores.sqlite.anchor import Anchor
from synaptum.values.errors import JournalError

APPLICATION_ID = 0x53594E41  # "SYNA"
SCHEMA_VERSION = 1

# `records` is a rowid table: WITHOUT ROWID gives each result over 1 kB an overflow page of its own.
_SCHEMA = (
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL UNIQUE,
        epoch INTEGER NOT NULL,
        owner TEXT,
        status TEXT NOT NULL,
        length INTEGER NOT NULL DEFAULT 0,
        checksum INTEGER NOT NULL DEFAULT 0,
        unread INTEGER NOT NULL DEFAULT 0,
        updated_at REAL NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX runs_by_status ON runs (status)",
    """CREATE TABLE records (
        run INTEGER NOT NULL,
        seq INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (run, seq)
    )""",
    """CREATE TABLE inbox (
        id INTEGER PRIMARY KEY,
        run INTEGER NOT NULL,
        key TEXT NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (run, key)
    )""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)

_LOCKED = ("is locked by another program", "Close whatever holds a transaction open on it", True)
_FOREIGN = ("is not a Synaptum store", "It was left as it was: choose another path", False)
_CAUSES = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_LOCKED: _LOCKED,
    sqlite3.SQLITE_PROTOCOL: _LOCKED,
    sqlite3.SQLITE_NOTADB: _FOREIGN,
    sqlite3.SQLITE_FULL: ("cannot grow: the disk is full", "Free some space and run again", True),
    sqlite3.SQLITE_IOERR: ("met a disk error", "Check the disk and its free space", True),
    sqlite3.SQLITE_CORRUPT: ("is damaged", "Restore it from a backup", False),
    sqlite3.SQLITE_READONLY: ("is read-only", "Check its permissions and its folder's", False),
    sqlite3.SQLITE_CANTOPEN: ("cannot be opened", "Check the path and its permissions", False),
    sqlite3.SQLITE_TOOBIG: ("takes no record over 1 GB", "Return a reference instead", False),
}


def connect(path: Path, lock_wait: float) -> tuple[sqlite3.Connection, Anchor]:
    """Open a store, making it if the file is new. A file of another kind is not touched."""
    _create_private(path)
    anchor, db = Anchor.join(path), None
    try:
        db = sqlite3.connect(path, timeout=lock_wait, isolation_level=None, check_same_thread=False)
        is_new = _is_new(db, path)
        if is_new:
            # With the usual 4 kB, results of about 1 kB leave a quarter of each page empty.
            db.execute("PRAGMA page_size = 8192")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
        # The usual 4 MB, in our pages. A log syncs slower while it grows, and a crash rereads it.
        db.execute("PRAGMA wal_autocheckpoint = 500")
        if is_new:
            db.execute("BEGIN IMMEDIATE")
            for statement in _SCHEMA if _is_new(db, path) else ():
                db.execute(statement)
            db.execute("COMMIT")
        anchor.hold()
    except BaseException:
        anchor.leave(db)
        raise
    return db, anchor


def explain(path: Path, error: sqlite3.Error | OSError) -> JournalError:
    if isinstance(error, OSError):
        return JournalError(
            f"The store {path} cannot be used: {error.strerror}. "
            "Check the path, its permissions and the disk's free space."
        )
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    what, way_out, transient = _CAUSES.get(code, (f"failed: {error}", "Check the file", False))
    return JournalError(f"The store {path} {what}. {way_out}.", transient=transient)


def _create_private(path: Path) -> None:
    """Journals hold prompts and results. SQLite gives its other files this one's permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _is_new(db: sqlite3.Connection, path: Path) -> bool:
    application, version, objects = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application, objects) == (0, 0):
        return True
    if application != APPLICATION_ID:
        raise JournalError(f"The file {path} {_FOREIGN[0]}. {_FOREIGN[1]}.")
    if version > SCHEMA_VERSION:
        raise JournalError(
            f"The store {path} was written by a newer Synaptum (schema {version}; this one reads "
            f"up to {SCHEMA_VERSION}). Upgrade Synaptum to open it."
        )
    return False
