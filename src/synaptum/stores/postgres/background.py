"""An event loop on a thread of its own, for the connections and the leases.

They outlive the caller's loop, which `run_sync` makes anew each time, and a tool that blocks that
loop does not cost its run the lease.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from synaptum.stores.postgres.tables import Tables

T = TypeVar("T")


class Background:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.pid = tables, os.getpid()
        self._loop = asyncio.SelectorEventLoop()  # psycopg cannot use Windows' default.
        self._stopping = asyncio.Event()
        self._begun: set[asyncio.Task[Any]] = set()
        self._thread = threading.Thread(target=self._run, name="synaptum-postgres", daemon=True)
        self._thread.start()

    def begin(self, operation: Coroutine[Any, Any, T]) -> Future[T]:
        """Start an operation. Cancelling the future does not stop it."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._loop.call_soon_threadsafe(self._start, operation, future)
        return future

    def stop(self) -> None:
        """Finish what has begun, then close."""
        if self.pid == os.getpid():  # After a fork, the connections are still the parent's.
            self._loop.call_soon_threadsafe(self._stopping.set)
            if self._thread is not threading.current_thread():
                self._thread.join()

    def _start(self, operation: Coroutine[Any, Any, T], future: Future[T]) -> None:
        task = self._loop.create_task(_report(operation, future))
        self._begun.add(task)
        task.add_done_callback(self._begun.discard)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        keeping = asyncio.create_task(self.tables.leases.keep())
        await self._stopping.wait()
        while self._begun:
            await asyncio.wait(self._begun)
        keeping.cancel()
        await asyncio.wait([keeping])
        await self.tables.close()


async def _report(operation: Coroutine[Any, Any, T], future: Future[T]) -> None:
    try:
        future.set_result(await operation)
    except Exception as error:
        future.set_exception(error)
