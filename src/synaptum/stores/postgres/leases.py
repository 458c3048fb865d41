"""Keeping the leases on the runs that this process has claimed, and knowing when that fails.

A lease only says when another may claim a run. What keeps a late writer out is the epoch, so an
owner whose lease ran out in an outage can still write if nobody has claimed the run meanwhile.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from datetime import timedelta
from time import monotonic

from synaptum.stores.base import Claim
from synaptum.stores.postgres import statements
from synaptum.stores.postgres.database import Database
from synaptum.values.errors import JournalError

_RENEWALS_PER_LEASE = 6
# Three renewals may fail, and the owner still has a third of the lease in which to stop.
_SAFE_SHARE = 2 / 3


class Leases:
    def __init__(self, db: Database, seconds: float) -> None:
        self._db, self._seconds, self.length = db, seconds, timedelta(seconds=seconds)
        # By run id: the epoch, and when the last statement that is known to have renewed the lease
        # was sent. The server counts from later than that, so the estimate errs on the safe side.
        self._held: dict[str, tuple[int, float]] = {}

    def epoch(self, run_id: str) -> int | None:
        held = self._held.get(run_id)
        return held[0] if held else None

    def add(self, claim: Claim, sent: float) -> None:
        self._held[claim.run_id] = (claim.epoch, sent)

    def renewed(self, run_id: str, epoch: int, sent: float) -> None:
        if self.epoch(run_id) == epoch:
            self._held[run_id] = max(self._held[run_id], (epoch, sent))

    def drop(self, claim: Claim) -> bool:
        if was_held := self.epoch(claim.run_id) == claim.epoch:
            del self._held[claim.run_id]
        return was_held

    def is_lapsing(self, claim: Claim) -> bool:
        """Any thread may ask."""
        epoch, sent = self._held.get(claim.run_id, (None, 0.0))
        return epoch == claim.epoch and monotonic() - sent > self._seconds * _SAFE_SHARE

    async def keep(self) -> None:
        """Renew on time even if the last renewal has not come back, since it may never."""
        async with asyncio.TaskGroup() as renewals:
            while True:
                await asyncio.sleep(self._seconds / _RENEWALS_PER_LEASE)
                if self._held:
                    renewals.create_task(self._extend(self.length))

    async def end(self) -> None:
        """End every lease now, so that nobody has to wait for it."""
        if self._held:
            await self._extend(timedelta(0))

    async def _extend(self, lease: timedelta) -> None:
        sent, epochs = monotonic(), [epoch for epoch, _ in self._held.values()]
        values = {"run_ids": list(self._held), "epochs": epochs, "lease": lease}
        with suppress(JournalError):  # `is_lapsing` and the runs' own writes report an outage.
            for run_id, epoch in await self._db.query_apart(statements.EXTEND, values):
                self.renewed(run_id, epoch, sent)
