"""Copying the write-ahead log into the database, and emptying it of deleted text.

Before 3.51.3, SQLite can lose commits if one connection starts the log afresh just as another
begins a checkpoint (https://sqlite.org/wal.html#walresetbug). Its automatic checkpoints run with
no lock against writers, and its blocking kinds do the same once their wait runs out. So we make
every checkpoint ourselves, on a second connection, while the first holds the write lock.
"""

from __future__ import annotations

import sqlite3
import time
from contextlib import suppress
from pathlib import Path

# SQLite's usual size. A log syncs slower while it grows, and a crash rereads it.
_LIMIT = 4_000_000
_COMMITS_PER_LOOK = 8
_PAUSE = 0.01


class Log:
    """The log of the writing connection `db`. Call its methods between transactions.

    Attributes:
        has_deleted_text: Whether `wipe` has work to do.
    """

    def __init__(self, path: Path, db: sqlite3.Connection) -> None:
        self._path, self._file, self._db = path, Path(f"{path}-wal"), db
        self._copier: sqlite3.Connection | None = None
        self._commits = 0
        self.has_deleted_text = False
        # The file is cut back to this when the log starts afresh, so a longer one is in full use.
        db.execute(f"PRAGMA journal_size_limit = {_LIMIT}")

    def keep_short(self) -> None:
        """Call this after each commit."""
        if self._commits % _COMMITS_PER_LOOK == 0:
            with suppress(sqlite3.Error, OSError):  # The log keeps everything until next time.
                if self._file.stat().st_size > _LIMIT:
                    self._checkpoint()
        self._commits += 1

    def wipe(self, seconds: float) -> None:
        """Try for this long to empty the log. It cannot be done while a reader is using it."""
        deadline = time.monotonic() + seconds
        while self.has_deleted_text:
            with suppress(sqlite3.Error, OSError):
                self.has_deleted_text = not (self._checkpoint() and self._restart())
            if not self.has_deleted_text or time.monotonic() >= deadline:
                return
            time.sleep(_PAUSE)

    def close(self) -> None:
        if self._copier is not None:
            self._copier.close()

    def _checkpoint(self) -> bool:
        """Return whether all of the log is now in the database."""
        if self._copier is None:
            self._copier = sqlite3.connect(self._path, check_same_thread=False)
        self._copier.execute("PRAGMA synchronous = FULL")
        self._copier.execute("PRAGMA checkpoint_fullfsync = ON")
        self._db.execute("BEGIN IMMEDIATE")
        try:
            ((busy, pages, copied),) = self._copier.execute("PRAGMA wal_checkpoint(PASSIVE)")
        finally:
            self._db.rollback()
        return not busy and bool(pages == copied)

    def _restart(self) -> bool:
        """The first commit after a whole checkpoint starts the log afresh, and cuts the file."""
        self._db.execute("PRAGMA journal_size_limit = 0")
        try:
            self._db.execute("BEGIN IMMEDIATE")
            ((version, page),) = self._db.execute(
                "SELECT * FROM pragma_user_version, pragma_page_size"
            )
            self._db.execute(f"PRAGMA user_version = {version}")  # A write that changes nothing.
            self._db.execute("COMMIT")
        finally:
            self._db.rollback()
            self._db.execute(f"PRAGMA journal_size_limit = {_LIMIT}")
        # That one page, which SQLite may write twice as padding. A deletion takes more.
        return not self._file.exists() or self._file.stat().st_size < 3 * page
