"""A `Runner` for code that is not async, such as the views of Django and Flask."""

from __future__ import annotations

import asyncio
import atexit
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from synaptum import Agent, ConfigurationError, Delta, FinalStep, Message, Run, Runner, RunState
from synaptum.extending import AnyStep, require, require_number
from synaptum.stores import Checkpointer

__all__ = ["SyncRunner"]

P = ParamSpec("P")
T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process, since a fork copies no thread.


class SyncRunner:
    """Gives a `Runner` methods that block. Make one for the process, and share it between threads.

    It only submits and follows until `start` or `work` is called. Making it starts nothing, so a
    server may fork after that, as long as it has not been used.

    Args:
        runner: A `Runner` or a `Fleet` that nothing else uses.
    """

    def __init__(self, runner: Runner) -> None:
        require("runner", runner, Runner, "a Runner, such as Runner(store, agents)")
        self._runner = runner
        self._pid: int | None = None
        self._switch = threading.Lock()
        self._working: tuple[asyncio.Event, Future[None]] | None = None

    def submit(
        self,
        agent: Agent[Any] | str,
        task: Any = None,
        *,
        run_id: str | None = None,
        follow_up: bool = False,
        message_id: str | None = None,
        history: Iterable[Message] = (),
        tags: Mapping[str, str] | None = None,
    ) -> str:
        """Record a task, and return the run's id once it is on disk.

        The arguments are those of `Runner.submit`, and so are the errors.
        """
        if isinstance(history, Iterable):  # A lazy query has to run on the caller's thread.
            history = tuple(history)
        return self._do(
            lambda: self._runner.submit(
                agent,
                task,
                run_id=run_id,
                follow_up=follow_up,
                message_id=message_id,
                history=history,
                tags=tags,
            )
        )

    def follow(
        self,
        run_id: str,
        message_id: str | None = None,
        *,
        stream: bool = False,
        wait: bool = True,
        output: Any = None,
        timeout: float | None = None,
    ) -> Generator[AnyStep | Delta]:
        """Yield a message's steps so far, and then the new ones.

        The other arguments are those of `Runner.follow`, and so are the other errors.

        Args:
            timeout: For how many seconds to follow in all. By default, to the answer.

        Raises:
            TimeoutError: That time has passed. The run goes on.
        """
        if timeout is not None:
            require_number("timeout", timeout, least=0, whole=False)
        deadline = None if timeout is None else time.monotonic() + timeout
        run = self._runner.follow(run_id, message_id, stream=stream, wait=wait, output=output)
        loop = self._loop()
        try:
            event = None
            while not isinstance(event, FinalStep):
                yield (event := self._do(lambda: _next(run, run_id, deadline)))
        finally:  # Without waiting, since a dropped generator is closed on any thread.
            asyncio.run_coroutine_threadsafe(run.aclose(), loop)

    def result(
        self,
        run_id: str,
        message_id: str | None = None,
        *,
        wait: bool = True,
        output: Any = None,
        timeout: float | None = None,
    ) -> FinalStep[Any]:
        """Follow a message, and return only its answer. The arguments are those of `follow`."""
        *_, final = self.follow(run_id, message_id, wait=wait, output=output, timeout=timeout)
        assert isinstance(final, FinalStep)
        return final

    def load(self, run_id: str) -> RunState:
        """Read a run as it stands, with its status and what it waits for.

        Args:
            run_id: The run.

        Raises:
            RunNotFound: The store has no such run.
        """
        return self._do(lambda: self._runner.store.load(run_id))

    def call(
        self,
        function: Callable[Concatenate[Checkpointer, P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Call a function of `synaptum.control` on the runner's store, and return its result.

        Leave the store out: `runs.call(control.approve, run_id, step_id, by="finance")`.

        Args:
            function: An async function whose first argument is a store.
            *args: Its other positional arguments.
            **kwargs: Its keyword arguments.
        """
        return self._do(lambda: function(self._runner.store, *args, **kwargs))

    def start(self) -> None:
        """Work on runs in the background of this process, until `stop` or the process's exit."""
        loop = self._loop()
        with self._switch:
            if self._working is None:
                started, stopping = Future[None](), asyncio.Event()
                ended = asyncio.run_coroutine_threadsafe(self._hold(started, stopping), loop)
                futures.wait((started, ended), return_when=futures.FIRST_COMPLETED)
                if ended.done():
                    ended.result()
                self._working = stopping, ended
                # The last to register is the first to run, so the store is still open by then.
                atexit.register(self.stop)

    def stop(self) -> None:
        """Let tools that write finish, and leave the other runs for the next worker."""
        if self._pid != os.getpid():  # It is unused, or the work is the parent process's.
            return
        with self._switch:
            if self._working is not None:
                stopping, ended = self._working
                self._loop().call_soon_threadsafe(stopping.set)
                self._working = None
                atexit.unregister(self.stop)
                ended.result()

    def work(self) -> None:
        """Work on runs until Ctrl-C or SIGTERM, and then stop. It is the body of a worker."""
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with suppress(KeyboardInterrupt):
                self.start()
                while True:
                    time.sleep(1)
        finally:
            signal.signal(signal.SIGTERM, previous)
            self.stop()

    async def _hold(self, started: Future[None], stopping: asyncio.Event) -> None:
        async with self._runner:
            started.set_result(None)
            await stopping.wait()

    def _do(self, operation: Callable[[], Awaitable[T]]) -> T:
        async def on_the_loop() -> T:
            return await operation()

        loop = self._loop()
        future = asyncio.run_coroutine_threadsafe(on_the_loop(), loop)
        try:
            return future.result()
        finally:
            future.cancel()  # If the caller was interrupted.

    def _loop(self) -> asyncio.AbstractEventLoop:
        if asyncio._get_running_loop() is not None:
            raise ConfigurationError(
                "A SyncRunner would block the running event loop. In async code, use a Runner."
            )
        self._pid = self._pid or os.getpid()
        if self._pid != os.getpid():
            raise ConfigurationError(
                "This SyncRunner was used before its process was forked, and its threads were not "
                "copied. Call start() after the fork: with gunicorn, in post_worker_init, or leave "
                "out --preload."
            )
        return _loops.get(self._pid) or _start_loop(self._pid)


def _start_loop(pid: int) -> asyncio.AbstractEventLoop:
    """With no lock, which a fork could copy while it is held."""
    new = asyncio.new_event_loop()
    if (loop := _loops.setdefault(pid, new)) is new:
        threading.Thread(target=_serve, args=(loop,), name="synaptum-sync", daemon=True).start()
    else:
        new.close()
    return loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # From a tool. Every caller would hang.
            loop.run_forever()


async def _next(
    run: Run[Any, AnyStep | Delta], run_id: str, deadline: float | None
) -> AnyStep | Delta:
    try:
        async with asyncio.timeout(None if deadline is None else deadline - time.monotonic()):
            return await anext(run)
    except TimeoutError:
        raise TimeoutError(f"Run {run_id!r} has no answer yet. Follow it again later.") from None
