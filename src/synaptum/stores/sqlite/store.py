"""The SQLite store: one thread that writes and one that reads, so reading holds up no run."""

from __future__ import annotations

import asyncio
import os
import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

from synaptum.stores.base import Batch, Checkpointer, Claim, Head, Stored, not_found
from synaptum.stores.sqlite.file import explain
from synaptum.stores.sqlite.presence import Presence
from synaptum.stores.sqlite.tables import Tables
from synaptum.stores.sqlite.worker import Worker
from synaptum.values.errors import ConfigurationError, JournalError
from synaptum.values.limits import require_number
from synaptum.values.steps import Status

T = TypeVar("T")


class SqliteCheckpointer(Checkpointer):
    """A store in a SQLite file, for any number of processes on one machine.

    Every write is on the disk before the run goes on. The file and its folder are made by the
    first run, and only their owner can read the file. Keep it off network file systems.

    Args:
        path: The file.
        patience: For how many seconds a locked file or a full disk is waited out.
    """

    def __init__(self, path: str | os.PathLike[str], *, patience: float = 30.0) -> None:
        if str(path).strip() in ("", ":memory:"):
            raise ConfigurationError(
                f"SqliteCheckpointer needs a file, not {path!r}. For a store in memory, use "
                "MemoryCheckpointer()."
            )
        require_number("patience", patience, least=0, whole=False)
        self._path = Path(os.path.expanduser(path)).resolve()
        if self._path.is_dir():
            raise ConfigurationError(
                f"{self._path} is a folder. Name a file in it, such as runs.db."
            )
        self.location, self.patience = str(self._path), patience
        presence, lock_wait = Presence(self._path), min(patience, 5.0)
        self._tables = Tables(self.location, presence)
        self._writer = Worker(self._path, lock_wait, writes=True, on_stop=presence.leave)
        self._reader = Worker(self._path, lock_wait, writes=False, on_stop=None)
        self._stop = weakref.finalize(self, _stop, self._reader, self._writer)
        self._pid: int | None = None

    async def claim(self, run_id: str) -> Claim:
        return await self._on(self._writer, partial(self._tables.claim, run_id))

    async def append(self, claim: Claim, batch: Batch) -> Sequence[bytes]:
        return await self._on(self._writer, partial(self._tables.append, claim, batch))

    async def release(self, claim: Claim) -> None:
        if not self._stop.alive:
            return  # Closing released every claim.
        try:
            await self._on(self._writer, partial(self._tables.release, claim))
        except JournalError:
            self._tables.abandoned[claim.run_id] = claim.epoch
            raise

    async def read(self, run_id: str) -> Stored:
        if not self._exists():
            raise not_found(self.location, run_id)
        return await self._on(self._reader, partial(self._tables.read, run_id))

    async def post(
        self, run_id: str, key: str, body: bytes, deadline: float | None = None
    ) -> bytes | None:
        return await self._on(self._writer, partial(self._tables.post, run_id, key, body, deadline))

    async def heads(self, statuses: Collection[Status]) -> Sequence[Head]:
        if not self._exists():
            return []
        return await self._on(self._reader, partial(self._tables.heads, statuses))

    async def remove(self, claim: Claim) -> None:
        await self._on(self._writer, partial(self._tables.remove, claim))

    async def close(self) -> None:
        if sys.platform == "emscripten":
            self._stop()
        else:
            await asyncio.to_thread(self._stop)

    def _exists(self) -> bool:
        """Reading must not make a store of a path that is mistyped, or of an empty file."""
        try:
            return self._path.stat().st_size > 0
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            raise explain(self._path, error) from error

    def _on(self, worker: Worker, operation: Callable[[Connection], T]) -> asyncio.Future[T]:
        if not self._stop.alive:
            raise JournalError(f"The store {self.location} has been closed. Open it again.")
        self._pid = self._pid or os.getpid()
        if self._pid != os.getpid():
            raise JournalError(
                f"The store {self.location} was used before this process was forked, and SQLite "
                "cannot cross a fork. Open it in the process that uses it."
            )
        return worker.submit(operation)


def _stop(*workers: Worker) -> None:
    for worker in workers:
        worker.stop()
