"""Keeping other processes aware that this one has the database open.

SQLite says so with POSIX locks, and a process loses those on a file when any of its code closes
that file: a tool that searches the store's folder is enough. Another process would then discard
the log that this one is writing to. Linux also has locks that belong to a descriptor, so while
this process has connections to a file, it repeats their two lasting locks in that form.
"""

from __future__ import annotations

import os
import sqlite3
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path

# By file suffix, the bytes that SQLite's format has every connection lock for reading.
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}
_anchors: dict[tuple[int, int], Anchor] = {}
_changing = threading.RLock()


class Anchor:
    """One for each database file. Closing its descriptors would itself drop SQLite's locks, so
    they stay open until the last connection has gone."""

    def __init__(self, path: Path, identity: tuple[int, int]) -> None:
        self._path, self._identity = path, identity
        self._users = 0
        self._descriptors: dict[str, int] = {}

    @classmethod
    def join(cls, path: Path) -> Anchor:
        """Call this before connecting."""
        found = path.stat()
        with _changing:
            identity = (found.st_dev, found.st_ino)
            anchor = _anchors.setdefault(identity, cls(path, identity))
            anchor._users += 1
        return anchor

    def hold(self) -> None:
        """Call this once the connection has read, since that makes the `-shm` file."""
        if sys.platform != "linux":
            return
        with _changing:
            for suffix in _IN_USE.keys() - self._descriptors.keys():
                with suppress(OSError):  # Without these locks, SQLite's own still stand.
                    self._descriptors[suffix] = os.open(f"{self._path}{suffix}", os.O_RDONLY)
            self._lock(True)

    def leave(self, db: sqlite3.Connection | None) -> None:
        """Close a connection. The last one must find the file unlocked, to tidy its log away."""
        with _changing:
            self._users -= 1
            if not self._users:
                self._lock(False)
                _anchors.pop(self._identity, None)
            if db is not None:
                db.close()
            for descriptor in () if self._users else self._descriptors.values():
                os.close(descriptor)

    def _lock(self, held: bool) -> None:
        if sys.platform == "linux":
            import fcntl

            kind = fcntl.F_RDLCK if held else fcntl.F_UNLCK
            for suffix, descriptor in self._descriptors.items():
                with suppress(OSError):
                    region = struct.pack("hhqqi4x", kind, os.SEEK_SET, *_IN_USE[suffix], 0)
                    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, region)


def _start_afresh() -> None:
    """In a forked child, the connections and whoever held the lock are gone."""
    global _changing
    _changing = threading.RLock()
    _anchors.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
