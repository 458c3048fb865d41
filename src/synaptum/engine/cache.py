"""Folded states kept between claims, so that one more message does not fold the whole journal."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from synaptum.journal.codec import Entry
from synaptum.journal.state import State
from synaptum.stores.base import Checkpointer, Stored, fold_stored

MOST_RUNS = 500
MOST_BYTES = 32_000_000
"""Of the journals that the kept states come from."""

_WORTH_KEEPING = 24  # Records. Fewer are folded about as fast as they are checked.


@dataclass(slots=True)
class Folded:
    """A state, with the last checksum and the size of the entries that it was folded from.

    `memo` is for sums that only grow with the journal.
    """

    state: State
    checksum: int = 0
    size: int = 0
    memo: dict[str, Any] = field(default_factory=dict)

    def note(self, entries: Sequence[Entry]) -> None:
        for _, body, checksum in entries:
            self.size += len(body)
            self.checksum = checksum


class StateCache:
    """A state is changed in place, so whoever uses one takes it out, and puts it back
    afterwards."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Folded] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    @classmethod
    def of(cls, store: Checkpointer) -> StateCache:
        cache: StateCache = vars(store).get("_folded_states") or vars(store).setdefault(
            "_folded_states", cls()
        )
        return cache

    def take(self, run_id: str) -> Folded | None:
        with self._lock:
            if folded := self._kept.pop(run_id, None):
                self._size -= folded.size
            return folded

    def put(self, folded: Folded) -> None:
        if folded.state.length < _WORTH_KEEPING or folded.size > MOST_BYTES:
            return
        with self._lock:
            if older := self._kept.pop(folded.state.run_id, None):
                self._size -= older.size
            self._kept[folded.state.run_id] = folded
            self._size += folded.size
            while len(self._kept) > MOST_RUNS or self._size > MOST_BYTES:
                self._size -= self._kept.popitem(last=False)[1].size


@asynccontextmanager
async def borrowed(store: Checkpointer, run_id: str) -> AsyncIterator[tuple[State, Stored]]:
    """A run's state without its inbox, to read but not to change or keep."""
    cache = StateCache.of(store)
    folded, stored = await caught_up(store, run_id, cache.take(run_id))
    try:
        yield folded.state, stored
    finally:
        cache.put(folded)


async def caught_up(
    store: Checkpointer, run_id: str, known: Folded | None
) -> tuple[Folded, Stored]:
    """Fold what is new since `known`, or the whole journal if that is not where it came from.

    Each checksum continues all those before it, starting from a record with a random nonce. So one
    that still matches shows that the run was not deleted and made again.
    """
    if known is not None and (length := known.state.length):
        stored = await store.read_from(run_id, length - 1)
        last = stored.entries[0] if stored.entries else None
        if last and (last.seq, last.checksum) == (length - 1, known.checksum):
            stored = stored._replace(entries=stored.entries[1:])
            await fold_stored(run_id, stored, known.state, known.checksum)
            known.note(stored.entries)
            return known, stored
    stored = await store.read(run_id)
    folded = Folded(await fold_stored(run_id, stored))
    folded.note(stored.entries)
    return folded, stored
