"""Journals in this process's memory."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from synaptum.journal.codec import Entry
from synaptum.stores.base import (
    CLOSED,
    Batch,
    Checkpointer,
    Claim,
    Head,
    Stored,
    busy,
    claim_lost,
    first_epoch,
    is_repeat,
    not_found,
)
from synaptum.values.steps import Status


@dataclass(slots=True)
class _Run:
    epoch: int = field(default_factory=first_epoch)
    owned: bool = False
    status: Status = Status.RUNNING
    updated_at: float = 0.0
    entries: list[Entry] = field(default_factory=list)
    posted: dict[str, bytes] = field(default_factory=dict)
    unread: list[bytes] = field(default_factory=list)


class MemoryCheckpointer(Checkpointer):
    """A store that lasts as long as the object does. A session with no store makes one.

    It keeps the same bytes that a database would, so tests on it meet the same faults.
    """

    def __init__(self) -> None:
        self.location = f"memory:{id(self):x}"
        self._runs: dict[str, _Run] = {}
        self._lock = threading.Lock()

    async def claim(self, run_id: str) -> Claim:
        with self._lock:
            run = self._runs.setdefault(run_id, _Run())
            if run.owned:
                raise busy(run_id)
            run.epoch += 1
            run.owned = True
            return Claim(run_id, run.epoch, len(run.entries))

    async def append(self, claim: Claim, batch: Batch) -> Sequence[bytes]:
        position, entries, status, takes, guarded = batch
        with self._lock:
            run = self._claimed(claim)
            if len(run.entries) != position or not run.owned:
                checksum = run.entries[-1].checksum if run.entries else 0
                if is_repeat(batch, len(run.entries), checksum, run.status):
                    return ()
                raise claim_lost(claim.run_id)
            if run.unread:
                if guarded and len(run.unread) > takes:
                    return list(run.unread)
                del run.unread[:takes]
            run.entries += entries
            run.status, run.updated_at, run.owned = status, time.time(), status is Status.RUNNING
            return ()

    async def release(self, claim: Claim) -> None:
        with self._lock:
            run = self._runs.get(claim.run_id)
            if run and run.epoch == claim.epoch:
                run.owned = False
                if not run.entries:
                    del self._runs[claim.run_id]

    async def read(self, run_id: str) -> Stored:
        with self._lock:
            run = self._existing(run_id)
            return Stored(list(run.entries), len(run.entries), list(run.unread), run.owned)

    async def post(
        self, run_id: str, key: str, body: bytes, deadline: float | None = None
    ) -> bytes | None:
        with self._lock:
            run = self._existing(run_id)
            late = run.status in CLOSED or (deadline is not None and time.time() > deadline)
            if key not in run.posted and not late:
                run.posted[key] = body
                run.unread.append(body)
            return run.posted.get(key)

    async def heads(self, statuses: Collection[Status]) -> Sequence[Head]:
        with self._lock:
            return [
                Head(
                    id, run.status, run.owned, len(run.unread), run.entries[0].body, run.updated_at
                )
                for id, run in self._runs.items()
                if run.entries and run.status in statuses
            ]

    async def remove(self, claim: Claim) -> None:
        with self._lock:
            if not self._claimed(claim).owned:
                raise claim_lost(claim.run_id)
            del self._runs[claim.run_id]

    def _claimed(self, claim: Claim) -> _Run:
        run = self._runs.get(claim.run_id)
        if run is None or run.epoch != claim.epoch:
            raise claim_lost(claim.run_id)
        return run

    def _existing(self, run_id: str) -> _Run:
        run = self._runs.get(run_id)
        if run is None or not run.entries:
            raise not_found(self.location, run_id)
        return run
