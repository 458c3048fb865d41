"""Owning a run: the claim, the writes, and the state that they fold to."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from synaptum.engine.cache import Folded, StateCache, caught_up
from synaptum.engine.cleanup import close, despite_cancellation
from synaptum.engine.decide import stored_status
from synaptum.engine.observer import Observers, is_observed
from synaptum.journal import records as r
from synaptum.journal.codec import Entry, decode, encode, seal
from synaptum.journal.fold import apply
from synaptum.journal.state import State
from synaptum.stores.base import Batch, Checkpointer, Claim, Stored, claim_lost
from synaptum.values.errors import JournalError, RunBusy
from synaptum.values.steps import Status

T = TypeVar("T")

CLAIMS_AT_ONCE = 32

_RUNNING = Status.RUNNING
_claiming = weakref.WeakValueDictionary[tuple[int, int], asyncio.Semaphore]()
_owners: dict[tuple[str, str], Owner] = {}
_log = logging.getLogger("synaptum")


class Consumer:
    """Whoever iterates or awaits a run.

    `break` does not close an async generator, so a run that its consumer has left still holds its
    claim. A new claim from this process may then close it. One that is merely slow keeps it.

    Attributes:
        wants_steps: False once the run is being awaited, and so nobody will see its steps.
        final: The last step, once it has been given.
    """

    __slots__ = ("_iterator", "_task", "final", "wants_steps")

    def __init__(self, wants_steps: bool = True) -> None:
        self.wants_steps = wants_steps
        self.final: Any = None
        self._iterator: Callable[[], object] = lambda: self
        self._task: asyncio.Task[Any] | None = None

    def reads_through(self, iterator: object) -> None:
        self._iterator, self._task = weakref.ref(iterator), asyncio.current_task()

    @property
    def has_left(self) -> bool:
        """A task that asks for the run again is no longer waiting for its next step."""
        if self._iterator() is None:
            return True
        task = self._task
        return task is not None and (task is asyncio.current_task() or task.get_loop().is_closed())


class Owner:
    """The one writer of a run. Calls that run side by side may all write through it.

    Attributes:
        opened_at: How many records the run had when it was claimed.
        work: What is being done on the run, to be closed before it is released.
        on_inbox: Called whenever decisions have been taken in from the inbox.
        on_write: Called with the entries of each write, once they are stored.
    """

    def __init__(self, store: Checkpointer, claim: Claim) -> None:
        self.store, self.claim, self.opened_at = store, claim, claim.length
        self.folded = Folded(State(claim.run_id))
        self.observers = Observers()
        self.consumer: Consumer | None = None
        self.work: AsyncGenerator[Any] | None = None
        self.on_inbox: Callable[[], object] | None = None
        self.on_write: Callable[[str, Sequence[Entry]], object] | None = None
        self.is_held = True
        self.unsaved: list[Entry] = []
        self._outcomes: list[r.Record] = []
        self._writing = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._leaving: asyncio.Event | None = None
        self._working = threading.Lock()  # It is free only while the run is paused at a yield.
        self._working.acquire()
        _owners[store.location, claim.run_id] = self

    @property
    def state(self) -> State:
        return self.folded.state

    @classmethod
    async def take(cls, store: Checkpointer, run_id: str) -> Owner:
        """Claim a run without reading it. Raises `RunBusy`."""
        other = _owners.get((store.location, run_id))
        if other and (other._leaving or (other.is_abandoned and other._working.acquire(False))):
            await other.leave(GeneratorExit())
        async with _turn_to_claim(store):
            claiming = asyncio.ensure_future(_patiently(store, store.claim, run_id))
            try:
                return cls(store, await asyncio.shield(claiming))
            except asyncio.CancelledError:
                # Shielded, because a cancel scope such as a web server's cancels at every await.
                await asyncio.shield(_give_back(store, claiming))
                raise

    @staticmethod
    def here(store: Checkpointer, run_id: str) -> Owner | None:
        """The run's owner, if that is in this process."""
        return _owners.get((store.location, run_id))

    @property
    def is_abandoned(self) -> bool:
        return not self._working.locked() and self.consumer is not None and self.consumer.has_left

    async def load(self, agent: str = "", parent: Owner | None = None) -> State:
        """Fold the journal, and take in what was decided while the run had no owner."""
        store, run_id, stored = self.store, self.claim.run_id, None

        async def read() -> tuple[Folded, Stored]:
            known = StateCache.of(store).take(run_id)
            return await caught_up(store, run_id, None if is_observed() else known)

        if self.claim.length:
            self.folded, stored = await _patiently(store, read)
        above = parent.observers if parent else None
        self.observers = Observers.of(run_id, agent or self.state.agent, above)
        if stored is not None:
            self.observers.tell("recorded", stored.entries)
            async with self._writing:
                await self._take_in(stored.inbox)
        return self.state

    async def write(self, *records: r.Record) -> None:
        """Record what has happened. Writes that queue up meanwhile share the next commit."""
        self._outcomes += records
        await self._writing.acquire()
        try:
            if self._outcomes or self.unsaved:
                await self._append(())
        finally:
            self._writing.release()

    async def hold(self, *records: r.Record) -> None:
        """Apply records now, and store them with the next write.

        Until then nothing may show them, no user code may run, and nothing else may be awaited.
        """
        if self._writing.locked() or self._outcomes:
            return await self.write(*records)
        entries, stored = self._seal(records)
        self._apply(entries, stored)
        self.unsaved += entries

    async def intend(self, *records: r.Record, unless_steered: bool = False) -> bool:
        """Record what is about to happen, unless the task turns out to have been cancelled."""
        await self._writing.acquire()
        try:
            while unread := await self._append(records, guarded=True):
                await self._take_in(unread)
                if self.state.task.cancel or (unless_steered and self.state.steering):
                    return False
        finally:
            self._writing.release()
        return True

    async def read_inbox(self) -> None:
        async with self._writing:
            await self._take_in(await self._append((), guarded=True))

    async def decide(
        self, *decisions: r.ApprovalDecided | r.EffectSettled | r.Answered | r.CancelRequested
    ) -> None:
        """Decide through the inbox, as anyone else would, so that the first decision wins."""
        for decision in decisions:
            body = encode(msgspec.structs.replace(decision, at=self.store.clock.time()))
            key = r.inbox_key(decision)
            await _patiently(self.store, self.store.post, self.claim.run_id, key, body)
        await self.read_inbox()

    async def rest(self, *ending: r.Record, until: float | None = None) -> bool:
        """Release the run, with the records that end its task if it has ended.

        If something has come to the inbox, take that in instead, and return False.
        """
        async with self._writing:
            status, due = stored_status(self.state, ending[0] if ending else None, until)
            unread = await self._append(ending, status, due, guarded=True)
            await self._take_in(unread)
        return not unread

    def pause(self) -> None:
        self._working.release()

    def go_on(self) -> None:
        if not self._working.acquire(False):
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
            if at_home and self.is_held and (self._outcomes or self.unsaved):
                with suppress(JournalError, RunBusy):
                    await despite_cancellation(self.write())
        finally:
            self.work = self.on_inbox = None
            self.observers.end(why)
            try:
                await self.release()
            finally:
                self._leaving.set()

    async def release(self) -> None:
        if self.is_held:
            try:
                await self.store.release(self.claim)
            except (JournalError, OSError) as error:
                # Raising would hide why the run stopped. The claim ends with this process.
                _log.warning("Run %r could not be released: %s", self.claim.run_id, error)
            finally:
                self._let_go()

    def _let_go(self) -> None:
        self.is_held = False
        key = (self.store.location, self.claim.run_id)
        if _owners.get(key) is self:
            del _owners[key]
            if not self.unsaved:
                StateCache.of(self.store).put(self.folded)

    async def _take_in(self, inbox: Sequence[bytes]) -> None:
        if inbox:
            await self._append([decode(body) for body in inbox], takes=len(inbox))
            if self.on_inbox is not None:
                self.on_inbox()

    def _seal(self, records: Sequence[r.Record]) -> tuple[list[Entry], list[r.Record]]:
        """Applying what was encoded makes a live run's state equal to a resumed one's."""
        folded, now = self.folded, int(self.store.clock.time() * 1000) / 1000
        if records and folded.state.format < r.FORMAT:
            records = [r.FormatRaised(r.FORMAT), *records]
        for record in records:  # They were made for this write, so nobody sees the change.
            if not record.at:
                msgspec.structs.force_setattr(record, "at", now)
        entries = seal(records, folded.state.length, folded.checksum)
        return entries, [decode(body) for _, body, _ in entries]

    def _apply(self, entries: list[Entry], records: Sequence[r.Record]) -> None:
        folded = self.folded
        for record in records:
            apply(folded.state, record)
        folded.note(entries)

    async def _append(
        self,
        records: Sequence[r.Record],
        status: Status = _RUNNING,
        due: float | None = None,
        takes: int = 0,
        guarded: bool = False,
    ) -> Sequence[bytes]:
        """Commit what is waiting and then `records`, or return the messages that prevent it."""
        outcomes, self._outcomes = self._outcomes, []
        entries, stored = self._seal([*outcomes, *records] if outcomes else records)
        position = self.folded.state.length - len(self.unsaved)
        batch = Batch(position, self.unsaved + entries, status, takes, guarded)
        batch = batch if due is None else batch.due_at(due)
        store, cancelled = self.store, None
        try:
            try:
                unread = await store.append(self.claim, batch)
            except (JournalError, OSError) as error:
                unread = await _patiently(store, store.append, self.claim, batch, after=error)
        except asyncio.CancelledError as error:
            # Sending a batch again is harmless, and tells whether it was stored.
            try:
                unread, cancelled = (
                    await despite_cancellation(store.append(self.claim, batch)),
                    error,
                )
            except (JournalError, RunBusy, OSError):
                raise error from None
        if unread:
            self._outcomes[:0] = outcomes
        else:
            self.unsaved = []
            self._apply(entries, stored)
            if status is not _RUNNING or self.observers or self.on_write:
                self._announce(batch)
        if cancelled is not None:
            raise cancelled
        return unread

    def _announce(self, batch: Batch) -> None:
        if self.observers and batch.entries:
            self.observers.tell("recorded", batch.entries)
        if self.on_write is not None:
            self.on_write(self.claim.run_id, batch.entries)
        if batch.status is not Status.RUNNING:
            self._let_go()


def _turn_to_claim(store: Checkpointer) -> asyncio.Semaphore:
    """A claim queues behind the writes of the runs under way. So allowing only a few at a time
    lets a crowd of new runs in as fast as the others move on, and no faster."""
    key = (id(store), id(asyncio.get_running_loop()))
    return _claiming.get(key) or _claiming.setdefault(key, asyncio.Semaphore(CLAIMS_AT_ONCE))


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
