"""A connection on a thread of its own, which keeps the disk off the event loop.

Whatever is queued while one transaction is being synced goes into the next, so many runs share
each sync. An operation makes its checks before its first write: when it refuses, with one of our
errors, the others in its transaction are unharmed.
"""

from __future__ import annotations

import asyncio
import queue
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from synaptum.stores.sqlite.anchor import Anchor
from synaptum.stores.sqlite.file import connect, explain
from synaptum.values.errors import SynaptumError

T = TypeVar("T")
_Outcome = tuple[Any, BaseException | None]
# Bounds how long the loop is busy with the runs that one commit wakes.
_MOST_PER_COMMIT = 256
_THREAD = "synaptum-sqlite"


class _Job(NamedTuple):
    operation: Callable[[sqlite3.Connection], Any]
    future: asyncio.Future[Any]


class Worker:
    """Runs operations in order. `on_stop` runs after the last one."""

    def __init__(
        self, path: Path, lock_wait: float, *, writes: bool, on_stop: Callable[[], None] | None
    ) -> None:
        self._path, self._lock_wait, self._writes, self._on_stop = path, lock_wait, writes, on_stop
        self._open: tuple[sqlite3.Connection, Anchor] | None = None
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def submit(self, operation: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        job = _Job(operation, asyncio.get_running_loop().create_future())
        if sys.platform == "emscripten":  # A browser has no threads, and no disk to wait for.
            _resolve([(job.future, self._perform([job])[0])])
            return job.future
        self._jobs.put(job)
        if self._thread is None:
            self._start()
        return job.future

    def stop(self) -> None:
        """Finish what is queued, then close."""
        if self._thread is None:
            self._close()
            return
        self._jobs.put(None)
        # A collected store is stopped on any thread, and a worker may hold what this one needs.
        if threading.current_thread().name != _THREAD:
            self._thread.join()

    def _start(self) -> None:
        with self._starting:
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name=_THREAD, daemon=True)
                thread.start()
                self._thread = thread

    def _serve(self) -> None:
        while self._serve_next():
            pass
        self._close()

    def _serve_next(self) -> bool:
        taken = [self._jobs.get()]
        while self._writes and len(taken) < _MOST_PER_COMMIT and not self._jobs.empty():
            taken.append(self._jobs.get())
        jobs = [job for job in taken if job is not None]
        by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], _Outcome]]] = {}
        for job, outcome in zip(jobs, self._perform(jobs) if jobs else (), strict=True):
            by_loop.setdefault(job.future.get_loop(), []).append((job.future, outcome))
        for loop, outcomes in by_loop.items():
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(_resolve, outcomes)
        return len(jobs) == len(taken)

    def _perform(self, jobs: list[_Job]) -> list[_Outcome]:
        try:
            db, _ = self._open = self._open or connect(self._path, self._lock_wait)
            db.execute("BEGIN IMMEDIATE" if self._writes else "BEGIN")
        except Exception as error:
            return [(None, self._explain(error)) for _ in jobs]
        try:
            outcomes = [_attempt(job, db) for job in jobs]
            db.execute("COMMIT")
        except Exception as error:
            with suppress(sqlite3.Error):
                db.rollback()
            if len(jobs) == 1:
                return [(None, self._explain(error))]
            # One run's fault must not be the others'.
            return [self._perform([job])[0] for job in jobs]
        return outcomes

    def _explain(self, error: Exception) -> Exception:
        if not isinstance(error, (sqlite3.Error, OSError)):
            return error
        explained = explain(self._path, error)
        explained.__cause__ = error
        return explained

    def _close(self) -> None:
        if self._open is not None:
            db, anchor = self._open
            anchor.leave(db)
        if self._on_stop is not None:
            self._on_stop()


def _attempt(job: _Job, db: sqlite3.Connection) -> _Outcome:
    try:
        return job.operation(db), None
    except SynaptumError as refusal:
        return None, refusal


def _resolve(outcomes: list[tuple[asyncio.Future[Any], _Outcome]]) -> None:
    for future, (value, error) in outcomes:
        if future.cancelled():
            continue
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)
