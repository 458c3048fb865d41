"""Finishing things properly while a task is being cancelled or a generator closed."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class closing(Generic[T]):
    """Like `contextlib.aclosing`, but safe while an event loop shuts down.

    Attributes:
        events: The generator to close when the block ends.
    """

    __slots__ = ("_events",)

    def __init__(self, events: AsyncIterator[T]) -> None:
        self._events = events

    async def __aenter__(self) -> AsyncIterator[T]:
        return self._events

    async def __aexit__(self, *exc_info: object) -> None:
        if getattr(self._events, "ag_frame", True) is not None:
            await close(self._events, unwinding=exc_info[0] is GeneratorExit)


async def close(events: AsyncIterator[object], *, unwinding: bool = True) -> None:
    # A loop that ends closes all its generators at once, and a second close would be an error.
    try:
        if unwinding:
            await asyncio.sleep(0)
    finally:
        if not getattr(events, "ag_running", False) and (aclose := getattr(events, "aclose", None)):
            await aclose()


async def despite_cancellation(work: Awaitable[T]) -> T:
    """Await something to its end, in a task that is being cancelled and will say so afterwards.

    One shield is not enough, since a web server's cancel scope cancels again at every await.
    """
    future = asyncio.ensure_future(work)
    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])
    return future.result()
