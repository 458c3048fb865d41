"""Telling at once whether the owner of a run is alive.

Each open store locks an empty file of its own, and the system drops that lock when the process
dies. Unlike a process id, this works across containers and reboots. The lock is SQLite's, because
that is portable, is not inherited by a fork, and excludes other stores in the same process too.
"""

from __future__ import annotations

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path


class Presence:
    """This store's lock, taken on first use, and a view of the others'."""

    def __init__(self, database: Path) -> None:
        self._folder = database.with_name(database.name + "-owners")
        self._lock: sqlite3.Connection | None = None
        self.token: str | None = None

    def announce(self) -> str:
        while self.token is None:
            self._folder.mkdir(exist_ok=True)
            self._sweep()
            file = self._folder / secrets.token_hex(8)
            lock = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
            if file.exists():
                self._lock, self.token = lock, file.name
            else:  # Another store swept it away before it was locked.
                lock.close()
        return self.token

    def is_alive(self, token: str) -> bool:
        with _probe(self._folder / token) as alive:
            return alive

    def leave(self) -> None:
        if self._lock is not None and self.token is not None:
            self._lock.close()
            with suppress(OSError):
                (self._folder / self.token).unlink()
        self._lock = self.token = None

    def _sweep(self) -> None:
        for file in self._folder.iterdir():
            with suppress(OSError, sqlite3.Error), _probe(file) as alive:
                if not alive:
                    file.unlink()


@contextmanager
def _probe(file: Path) -> Iterator[bool]:
    """Say whether a file is locked and, if it is not, keep it so meanwhile."""
    try:
        db = sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=0, isolation_level=None)
    except sqlite3.OperationalError:
        # A file that is there but cannot be opened proves nothing, so its owner counts as alive.
        yield file.exists()
        return
    with closing(db):
        try:
            db.execute("BEGIN")
            db.execute("SELECT count(*) FROM sqlite_master").fetchone()
            locked = False
        except sqlite3.OperationalError:
            locked = True
        yield locked
