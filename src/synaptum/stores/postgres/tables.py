"""The store's operations as SQL, and the leases on the runs that it has claimed.

A lease only says when another may claim a run. What keeps a late writer out is the epoch, so an
owner whose lease ran out in an outage goes on if nobody has claimed the run meanwhile.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta

from synaptum.journal.codec import Entry
from synaptum.stores.base import (
    Batch,
    Claim,
    Head,
    Stored,
    busy,
    claim_lost,
    first_epoch,
    is_repeat,
    not_found,
)
from synaptum.stores.postgres import statements
from synaptum.stores.postgres.database import Database
from synaptum.values.errors import JournalError
from synaptum.values.steps import Status

_RENEWALS_PER_LEASE = 4


class Tables:
    def __init__(self, db: Database, lease: float) -> None:
        self.db, self._lease = db, timedelta(seconds=lease)
        self._token = secrets.token_hex(8)
        # A run that bears our token and is not here had a claim or a release go unanswered. Its
        # lease is not renewed, and we need not wait for it to end.
        self._held: dict[str, int] = {}
        self._claiming: set[str] = set()

    async def claim(self, run_id: str) -> Claim:
        if run_id in self._claiming:
            raise busy(run_id)
        self._claiming.add(run_id)
        try:
            await self.db.create_store()
            mine = {"owner": self._token, "held": self._held.get(run_id), "lease": self._lease}
            rows = await self.db.query(
                statements.CLAIM, {"run_id": run_id, "epoch": first_epoch(), **mine}
            )
        finally:
            self._claiming.remove(run_id)
        if not rows:
            raise busy(run_id)
        claim = Claim(run_id, *rows[0])
        self._held[run_id] = claim.epoch
        return claim

    async def append(self, claim: Claim, batch: Batch) -> Sequence[bytes]:
        columns = map(list, zip(*batch.entries, strict=True)) if batch.entries else [None] * 3
        values = claim._asdict() | batch._asdict() | {"status": batch.status.value}
        values |= dict(zip(("seqs", "bodies", "checksums"), columns, strict=True))
        rows = await self.db.query(statements.APPEND, values | {"lease": self._lease})
        if not rows or (rows[0][0] is None and not is_repeat(batch, *rows[0][1:])):
            raise claim_lost(claim.run_id)
        news: Sequence[bytes] = rows[0][0] or ()
        if not news and batch.status is not Status.RUNNING:
            self._forget(claim)
        return news

    async def release(self, claim: Claim) -> None:
        self._forget(claim)
        await self.db.query(statements.RELEASE, claim._asdict())

    async def remove(self, claim: Claim) -> None:
        was_held = self._forget(claim)
        ((removed, existed),) = await self.db.query(statements.REMOVE, claim._asdict())
        # If it was gone already, the first answer was lost and this one is to the repeat.
        if not (removed or (was_held and not existed)):
            raise claim_lost(claim.run_id)

    async def read(self, run_id: str) -> Stored:
        found = await self._may_have(run_id)
        rows = await self.db.query(statements.READ, {"run_id": run_id}) if found else []
        if not rows:
            raise not_found(self.db.location, run_id)
        _, length, _, owned = rows[0]
        entries = [Entry(*rest) for part, *rest in rows if part == statements.RECORD]
        inbox = [body for part, _, body, _ in rows if part == statements.MESSAGE]
        return Stored(entries, length, inbox, bool(owned))

    async def post(
        self, run_id: str, key: str, body: bytes, deadline: float | None
    ) -> bytes | None:
        values = {"run_id": run_id, "key": key, "body": body, "deadline": deadline}
        rows = await self.db.query(statements.POST, values) if await self._may_have(run_id) else []
        if not rows:
            raise not_found(self.db.location, run_id)
        first: bytes | None = rows[0][0]
        return first

    async def heads(self, statuses: Collection[Status], unread: bool) -> list[Head]:
        if not (await self.db.has_store() and statuses):
            return []
        values = {"statuses": [status.value for status in statuses], "unread": unread}
        rows = await self.db.query(statements.HEADS, values)
        return [Head(run_id, Status(status), *rest) for run_id, status, *rest in rows]

    async def keep_leases(self) -> None:
        while True:
            await asyncio.sleep(self._lease.total_seconds() / _RENEWALS_PER_LEASE)
            await self._extend(self._lease)

    async def close(self) -> None:
        """End every lease now, so that nobody has to wait for it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._lease.total_seconds()):
                await self._extend(timedelta(0))
        await self.db.close()

    async def _extend(self, lease: timedelta) -> None:
        if self._held:
            held = {"run_ids": list(self._held), "epochs": list(self._held.values())}
            with suppress(JournalError):  # The runs' own writes report an outage.
                await self.db.query(statements.EXTEND, {**held, "lease": lease})

    async def _may_have(self, run_id: str) -> bool:
        return await self.db.has_store() and run_id.isprintable()

    def _forget(self, claim: Claim) -> bool:
        if was_held := self._held.get(claim.run_id) == claim.epoch:
            del self._held[claim.run_id]
        return was_held
