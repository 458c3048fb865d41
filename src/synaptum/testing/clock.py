"""A clock for tests, in which days pass at once."""

from __future__ import annotations

import asyncio
from datetime import timedelta

from synaptum.stores import Clock


class FakeClock(Clock):
    """A clock that can be put forward: `store.clock = FakeClock()`.

    It also keeps up with the system's clock. A run that would pause, as before a retry, puts it
    forward instead.
    """

    def __init__(self) -> None:
        self._ahead = 0.0

    def advance(self, by: timedelta) -> None:
        """Let this much time pass.

        Args:
            by: How much.
        """
        self._ahead += by.total_seconds()

    def time(self) -> float:
        return super().time() + self._ahead

    async def sleep(self, seconds: float) -> None:
        self._ahead += seconds
        await asyncio.sleep(0)
