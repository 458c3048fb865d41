"""Owning a run: the claim, the writes, and the state that they fold to.

`break` does not close an async generator, so a run that its consumer has left still holds its
claim. While it is parked at a yield it puts down its baton, and a new claim from this process
may pick that up, close its work and release its claim.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from synaptum.engine.closing import close
from synaptum.engine.observer import Observers
from synaptum.journal.codec import decode, encode, seal
from synaptum.journal.fold import apply
from synaptum.journal.records import Decision, Record, inbox_key
from synaptum.journal.state import State
from synaptum.stores.base import Batch, Checkpointer, Claim, claim_lost, fold_stored
from synaptum.values.errors import JournalError, RunBusy
from synaptum.values.steps import Status

T = TypeVar("T")
_owners: dict[tuple[str, str], Owner] = {}
_log = logging.getLogger("synaptum")


class Owner:
    """The one writer of a run.

    Attributes:
        opened_at: How many records the run had when it was claimed.
        work: What is being done on the run, to be closed before it is released.
    """

    def __init__(self, store: Checkpointer, claim: Claim) -> None:
        self.store, self.claim = store, claim
        self.state = State(claim.run_id)
        self.opened_at = claim.length
        self.observers = Observers()
        self.work: AsyncGenerator[Any] | None = None
        self._loop = asyncio.get_running_loop()
        self._leaving: asyncio.Event | None = None
        self._checksum = 0
        self._held = True
        self._baton = threading.Lock()
        self._baton.acquire()
        _owners[store.location, claim.run_id] = self

    @classmethod
    async def take(cls, store: Checkpointer, run_id: str) -> Owner:
        """Claim a run without reading it. Raises `RunBusy`."""
        other = _owners.get((store.location, run_id))
        if other is not None and (other._leaving or other._baton.acquire(blocking=False)):
            await other.leave(GeneratorExit())
        claiming = asyncio.ensure_future(_patiently(store, store.claim, run_id))
        try:
            return cls(store, await asyncio.shield(claiming))
        except asyncio.CancelledError:
            # Shielded, because a cancel scope such as a web server's cancels at every await.
            await asyncio.shield(_give_back(store, claiming))
            raise

    @staticmethod
    def is_parked(store: Checkpointer, run_id: str) -> bool:
        """Whether taking the run would supersede a loop of this process."""
        other = _owners.get((store.location, run_id))
        return other is not None and not other._baton.locked()

    async def load(self) -> State:
        """Fold the journal, and take in what was decided while the run had no owner."""
        if self.claim.length:
            run_id = self.claim.run_id
            stored = await _patiently(self.store, self.store.read, run_id)
            self.state = await fold_stored(run_id, stored)
            self._checksum = stored.entries[-1].checksum
            self.observers.tell("recorded", stored.entries)
            await self._take_in(stored.inbox)
        return self.state

    async def write(self, *records: Record, status: Status = Status.RUNNING) -> None:
        """Record what has happened."""
        await self._append(records, status)

    async def write_unless_news(self, *records: Record, status: Status = Status.RUNNING) -> bool:
        """Record what is about to happen, or else take in the inbox and return False."""
        news = await self._append(records, status, guarded=True)
        await self._take_in(news)
        return not news

    async def intend(self, *records: Record, status: Status = Status.RUNNING) -> bool:
        """Record what is about to happen, unless the task turns out to have been cancelled."""
        while news := await self._append(records, status, guarded=True):
            await self._take_in(news)
            if self.state.task.cancel:
                return False
        return True

    async def decide(self, decision: Decision) -> None:
        """Decide through the inbox, as anyone else would, so that the first decision wins."""
        body = encode(msgspec.structs.replace(decision, at=time.time()))
        await _patiently(self.store, self.store.post, self.claim.run_id, inbox_key(decision), body)
        await self.write_unless_news()

    def park(self) -> None:
        self._baton.release()

    def unpark(self) -> None:
        if not self._baton.acquire(False):
            raise claim_lost(self.claim.run_id)

    async def leave(self, why: BaseException | None) -> None:
        """Stop the work and release the run, or wait for whoever is doing just that."""
        at_home = self._loop is asyncio.get_running_loop()
        if self._leaving is not None:
            if at_home:
                await self._leaving.wait()
            return
        self._leaving = asyncio.Event()
        try:
            if at_home and self.work is not None and getattr(self.work, "ag_frame", None):
                await close(self.work)
        finally:
            self.work = None
            self.observers.end(why)
            try:
                await self.release()
            finally:
                self._leaving.set()

    async def release(self) -> None:
        if self._held:
            try:
                await self.store.release(self.claim)
            except (JournalError, OSError) as error:
                # Raising would hide why the run stopped. The claim ends with this process.
                _log.warning("Run %r could not be released: %s", self.claim.run_id, error)
            finally:
                self._let_go()

    def _let_go(self) -> None:
        self._held = False
        key = (self.store.location, self.claim.run_id)
        if _owners.get(key) is self:
            del _owners[key]

    async def _take_in(self, inbox: Sequence[bytes]) -> None:
        if inbox:
            await self._append([decode(body) for body in inbox], Status.RUNNING, takes=len(inbox))

    async def _append(
        self, records: Sequence[Record], status: Status, takes: int = 0, guarded: bool = False
    ) -> Sequence[bytes]:
        state, now = self.state, int(time.time() * 1000) / 1000
        for record in records:  # They were made for this write, so nobody sees the change.
            if not record.at:
                msgspec.structs.force_setattr(record, "at", now)
        entries = seal(records, state.length, self._checksum)
        # Applying what was encoded makes a live run's state equal to a resumed one's.
        stored = [decode(entry.body) for entry in entries]
        batch = Batch(state.length, entries, status, takes, guarded)
        try:
            news = await self.store.append(self.claim, batch)
        except (JournalError, OSError) as error:
            news = await _patiently(self.store, self.store.append, self.claim, batch, after=error)
        if news:
            return news
        for record in stored:
            apply(state, record)
        if entries:
            self._checksum = entries[-1].checksum
            if self.observers:
                self.observers.tell("recorded", entries)
        if status is not Status.RUNNING:
            self._let_go()
        return ()


async def _give_back(store: Checkpointer, claiming: Awaitable[Claim]) -> None:
    """A claim goes through though its caller is cancelled, and nobody else would release it."""
    with suppress(RunBusy, JournalError):
        await store.release(await claiming)


async def _patiently(
    store: Checkpointer,
    operation: Callable[..., Awaitable[T]],
    *args: Any,
    after: JournalError | OSError | None = None,
) -> T:
    """Wait out a passing failure, so that a result in hand is not lost."""
    started, pause = time.monotonic(), 0.02
    while True:
        if after is not None:
            transient = after.transient if isinstance(after, JournalError) else True
            if transient and time.monotonic() - started < store.patience:
                await asyncio.sleep(pause)
                pause = min(2 * pause, 1.0)
            elif isinstance(after, JournalError):
                raise after
            else:
                raise JournalError(f"The store {store.location} failed: {after}") from after
        try:
            return await operation(*args)
        except (JournalError, OSError) as error:
            after = error
