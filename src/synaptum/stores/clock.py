"""The time, as a store's runs see it."""

from __future__ import annotations

import asyncio
import time


class Clock:
    """The system's clock. Deadlines and the pauses between retries all go through a store's clock,
    so a test can give the store one that it moves by hand."""

    def time(self) -> float:
        """The seconds since the epoch."""
        return time.time()

    async def sleep(self, seconds: float) -> None:
        """Wait for this many `seconds`."""
        await asyncio.sleep(seconds)
