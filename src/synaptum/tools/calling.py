"""Calling a user's function, async or plain, without blocking the event loop."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
import queue
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, Literal

_IDLE_SECONDS = 60
_on_threads: Counter[str] = Counter()
_idle: list[queue.SimpleQueue[Callable[[], Callable[[], None]]]] = []
_lock = threading.Lock()

plain_hooks: contextvars.ContextVar[Literal["on the loop", "as sync code", "on a thread"]] = (
    contextvars.ContextVar("plain_hooks", default="on the loop")
)
"""Where a policy or an instructions function runs if it is not async."""


async def call(
    function: Callable[..., Any],
    args: list[Any],
    kwargs: dict[str, Any],
    key: str = "",
    read: Callable[[Any], Any] = lambda value: value,
) -> Any:
    """`read` gets the value on the function's own thread: a cursor works on no other."""
    if type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE:
        return read(await function(*args, **kwargs))

    def work() -> Any:
        value = function(*args, **kwargs)
        return value if inspect.isawaitable(value) else read(value)

    if inspect.iscoroutinefunction(function) or sys.platform == "emscripten":
        value = work()
    else:
        value, error = await _on_a_thread(work, key)
        if error is not None:
            raise error
    return read(await value) if inspect.isawaitable(value) else value


async def call_hook(function: Callable[..., Any], *args: Any) -> Any:
    """Call a policy or the like. Django refuses a query from a thread whose loop is running."""
    where = plain_hooks.get()
    if where == "on a thread":
        return await call(function, list(args), {})
    if where == "as sync code" and not inspect.iscoroutinefunction(function):
        # The loop is `run_sync`'s own, so nothing else minds that it stands still meanwhile.
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        try:
            value = function(*args)
        finally:
            asyncio._set_running_loop(loop)
    else:
        value = function(*args)
    return await value if inspect.isawaitable(value) else value


def is_still_running(key: str) -> bool:
    """Whether a plain function that timed out, which nothing can stop, may yet have its effect."""
    return key in _on_threads


def _on_a_thread(
    work: Callable[[], Any], key: str
) -> asyncio.Future[tuple[Any, BaseException | None]]:
    """Use an idle thread, or start one. A bounded pool would queue calls behind hung ones."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(outcome: tuple[Any, BaseException | None]) -> None:
        if not future.cancelled():
            future.set_result(outcome)

    def run() -> Callable[[], None]:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = (context.run(work), None)
        except BaseException as error:
            outcome = (None, error)
        with _lock:
            _on_threads[key] -= 1
            if not _on_threads[key]:
                del _on_threads[key]

        def report() -> None:
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(deliver, outcome)

        return report

    with _lock:
        _on_threads[key] += 1
        jobs = _idle.pop() if _idle else None
    if jobs is None:
        jobs = queue.SimpleQueue()
        # A daemon, so that a tool that hangs does not keep the program from ending.
        threading.Thread(target=_serve, args=(jobs,), name="synaptum-tool", daemon=True).start()
    jobs.put(run)
    return future


def _serve(jobs: queue.SimpleQueue[Callable[[], Callable[[], None]]]) -> None:
    while True:
        try:
            report = jobs.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            with _lock:
                if jobs in _idle:
                    _idle.remove(jobs)
                    return
            continue
        with _lock:  # Before reporting, so that the caller's next call finds this thread idle.
            _idle.append(jobs)
        report()
        del report


def _forget_threads() -> None:
    """A forked child has none of its parent's threads."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()
    _on_threads.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
