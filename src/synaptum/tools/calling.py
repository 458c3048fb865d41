"""Calling a user's function, async or plain, without blocking the event loop."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

_on_threads: list[str] = []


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


def is_still_running(key: str) -> bool:
    """Whether a plain function that timed out, which nothing can stop, may yet have its effect."""
    return key in _on_threads


def _on_a_thread(
    work: Callable[[], Any], key: str
) -> asyncio.Future[tuple[Any, BaseException | None]]:
    """A daemon thread per call: a pool would queue calls behind hung ones, and hang the exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(outcome: tuple[Any, BaseException | None]) -> None:
        if not future.cancelled():
            future.set_result(outcome)

    def run() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = (work(), None)
        except BaseException as error:
            outcome = (None, error)
        _on_threads.remove(key)
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(deliver, outcome)

    _on_threads.append(key)
    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future
