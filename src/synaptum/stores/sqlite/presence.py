"""Telling at once whether the owner of a run is alive.

Each open store locks an empty file of its own, and the system drops that lock when the process
dies. Unlike a process id, this works across containers and reboots.
"""

from __future__ import annotations

import os
import secrets
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_present: weakref.WeakSet[Presence] = weakref.WeakSet()


class Presence:
    """This store's lock, taken on first use, and a view of the others'."""

    def __init__(self, database: Path) -> None:
        self._folder = database.with_name(database.name + "-owners")
        self._descriptor: int | None = None
        self.token: str | None = None

    def announce(self) -> str:
        while self.token is None:
            self._folder.mkdir(exist_ok=True)
            self._sweep()
            file = self._folder / secrets.token_hex(8)
            descriptor = os.open(file, os.O_CREAT | os.O_RDWR, 0o644)
            # Another store may sweep it away before it is locked.
            if _try_lock(descriptor, alone=True) and file.exists():
                self._descriptor, self.token = descriptor, file.name
                _present.add(self)
            else:
                os.close(descriptor)
        return self.token

    def is_alive(self, token: str) -> bool:
        with _probe(self._folder / token) as alive:
            return alive

    def leave(self) -> None:
        token = self.token
        self._forget()
        if token is not None:
            with suppress(OSError):
                (self._folder / token).unlink()

    def _forget(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = self.token = None

    def _sweep(self) -> None:
        for file in self._folder.iterdir():
            with suppress(OSError), _probe(file) as alive:
                if not alive:
                    file.unlink()


@contextmanager
def _probe(file: Path) -> Iterator[bool]:
    """Say whether a file is locked and, if it is not, keep it so meanwhile."""
    try:
        descriptor = os.open(file, os.O_RDONLY)
    except OSError as error:
        # A file that is there but cannot be opened proves nothing, so its owner counts as alive.
        yield not isinstance(error, FileNotFoundError)
        return
    try:
        yield not _try_lock(descriptor, alone=False)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, *, alone: bool) -> bool:
    """A lock that belongs to the descriptor. A POSIX one would go if a tool read the file."""
    if sys.platform == "emscripten":  # There is one process, so a file that is there is held.
        return alone
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _forget_all() -> None:
    """A forked child that outlives its parent must not keep the parent's runs busy."""
    for presence in list(_present):
        presence._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
