"""The `Fleet`: a `Runner` whose queue is Temporal's."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Self

from temporalio.client import Client

from synaptum import (
    Agent,
    ConfigurationError,
    MemoryCheckpointer,
    Message,
    Runner,
    Session,
)
from synaptum.extending import require
from synaptum.integrations.temporal.queue import Queue
from synaptum.integrations.temporal.worker import Workers
from synaptum.stores import Checkpointer

MakeSession = Callable[[str, Checkpointer], Session | Awaitable[Session]]

_LONGEST_SILENCE = 10.0
"""A run that Temporal hands to a worker just as it dies is lost for this long, or for a lease."""

_session: ContextVar[Session] = ContextVar("session")


class Fleet(Runner):
    """A `Runner` for many machines. Inside `async with`, this process is one of the workers.

    The store keeps the runs. Temporal queues them, and hands each to a worker that has its agent.

    Args:
        store: One that every worker can open. Give each store a Temporal namespace of its own.
        agents: As for a `Runner`. With none, it only submits and follows.
        make_session: As for a `Runner`.
        concurrency: As for a `Runner`.
        client: A Temporal client, which may also be given in place of `agents`. By default, the
            one that `TEMPORAL_ADDRESS`, `TEMPORAL_NAMESPACE` and Temporal's other variables
            describe.
    """

    def __init__(
        self,
        store: Checkpointer,
        agents: Agent[Any] | Iterable[Agent[Any]] | Client | None = (),
        make_session: MakeSession | None = None,
        *,
        concurrency: int = 100,
        client: Client | None = None,
    ) -> None:
        if agents is None or isinstance(agents, Client):
            agents, client = (), agents or client
        require("client", client, Client | None, "a temporalio Client")
        super().__init__(store, agents, make_session, concurrency=concurrency)
        if isinstance(store, MemoryCheckpointer):
            raise ConfigurationError(
                "Workers cannot share a store in memory. Use PostgresCheckpointer or, on one "
                "machine, SqliteCheckpointer."
            )
        lease = getattr(store, "lease", _LONGEST_SILENCE)
        self._queue = Queue(client, min(lease, _LONGEST_SILENCE))
        self._workers: Workers | None = None

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        try:
            client = await self._queue.connected()
            if self.agents:
                self._workers = self._start_workers(client)
        except BaseException:
            await super().__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        workers, self._workers = self._workers, None
        if workers is not None:
            workers.stop()
        try:
            await super().__aexit__(*exc_info)
        finally:
            if workers is not None:
                await workers.stopped()

    async def submit(
        self,
        agent: Agent[Any] | str,
        task: Any = None,
        *,
        run_id: str | None = None,
        follow_up: bool = False,
        message_id: str | None = None,
        history: Iterable[Message] = (),
        tags: Mapping[str, str] | None = None,
    ) -> str:
        """As `Runner.submit`. It stores nothing until it has reached Temporal once."""
        await self._queue.connected()
        return await super().submit(
            agent,
            task,
            run_id=run_id,
            follow_up=follow_up,
            message_id=message_id,
            history=history,
            tags=tags,
        )

    async def has_workers(self, agent: str) -> bool:
        """Whether a worker has lately asked Temporal for an agent's runs.

        Args:
            agent: The agent's name.
        """
        return await self._queue.has_workers(agent)

    async def work(
        self,
        agents: Agent[Any] | Iterable[Agent[Any]],
        make_session: MakeSession | None = None,
        *,
        concurrency: int = 100,
    ) -> None:
        """Be a worker until cancelled. Then finish the steps in flight, and hand the runs back.

        Unlike `async with`, it takes only the runs that were submitted to a fleet, and does not
        stream replies from the model.

        Args:
            agents: Those whose runs to take. Their sub-agents need no listing.
            make_session: As for a `Runner`, except that if it raises, the run is tried again.
            concurrency: How many runs of each agent to work on at once.
        """
        worker = _PlainWorker(self.store, agents, make_session, concurrency, self._queue.client)
        if not worker.agents:
            raise ConfigurationError(f"A worker needs an Agent or a list of them, not {agents!r}.")
        async with worker:
            assert worker._workers is not None
            await asyncio.wait(worker._workers.running, return_when=asyncio.FIRST_COMPLETED)

    async def dispatch(
        self, run_id: str, agent: str, *, after_crash: bool = False, finding: str | None = None
    ) -> None:
        """Queue a run in Temporal, so that one of the workers advances it."""
        if not (finding and await self._queue.wake(run_id, finding, after_crash=after_crash)):
            await self._queue.put(run_id, agent, after_crash=after_crash)

    def _start_workers(self, client: Client) -> Workers:
        return Workers(self, self._queue, client, self.concurrency)


class _PlainWorker(Fleet):
    """What `Fleet.work` runs. Nobody follows through it, so it has no use for deltas."""

    streams = False

    def __init__(
        self,
        store: Checkpointer,
        agents: Agent[Any] | Iterable[Agent[Any]],
        make: MakeSession | None,
        concurrency: int,
        client: Client | None,
    ) -> None:
        Runner(store, agents=(), make_session=make)  # Refuses a function of the wrong shape.
        prepared = make and _prepared_session
        super().__init__(store, agents, prepared, concurrency=concurrency, client=client)
        self._make = make

    async def dispatch(
        self, run_id: str, agent: str, *, after_crash: bool = False, finding: str | None = None
    ) -> None:
        """A run that was never queued may belong to a program that resumes it by itself."""
        assert finding is not None
        is_woken = await self._queue.wake(run_id, finding, after_crash=after_crash)
        if not is_woken and await self._queue.has_failed(run_id):
            await self._queue.put(run_id, agent, after_crash=after_crash)

    def pause(self, run_id: str, *, at_once: bool = False) -> None:
        super().pause(run_id, at_once=False)

    def _start_workers(self, client: Client) -> Workers:
        slots = self.concurrency * len(self.agents)
        return Workers(self, self._queue, client, slots, self._prepare_session)

    async def _prepare_session(self, run_id: str) -> None:
        """Before the run is claimed, so that an error leaves no mark on it."""
        if self._make is None:
            return
        made = self._make(run_id, self.store)
        session = await made if inspect.isawaitable(made) else made
        is_right = isinstance(session, Session) and session.run_id == run_id
        if not (is_right and session.checkpointer.location == self.store.location):
            raise ConfigurationError(
                f"make_session gave {session!r}, and not a Session with the run id and the store "
                "that it is given."
            )
        _session.set(session)


async def _prepared_session(run_id: str, store: Checkpointer) -> Session:
    return _session.get()
