"""The one activity: a round of the ordinary loop, which only ever stops between steps."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from synaptum import (
    Agent,
    ConfigurationError,
    JournalError,
    Phase,
    RunBusy,
    RunCancelled,
    Session,
    Suspended,
)
from synaptum.integrations.temporal.journal import record_failure
from synaptum.integrations.temporal.workflow import ADVANCE, Outcome
from synaptum.stores import Checkpointer
from synaptum.values.text import describe_error

MakeSession = Callable[[str, Checkpointer], Session | Awaitable[Session]]
BEATS_PER_LEASE = 4
# After this long a run goes to the back of the queue, so that long runs cannot starve new ones.
_SECONDS_PER_ROUND = 300.0
_log = logging.getLogger("synaptum")


class Rounds:
    """Works on the runs of one agent."""

    def __init__(self, agent: Agent[Any], store: Checkpointer, make: MakeSession | None) -> None:
        self._agent, self._store, self._make = agent, store, make

    @activity.defn(name=ADVANCE)
    async def advance(self, run_id: str) -> Outcome:
        recalled = asyncio.Event()
        working = asyncio.create_task(self._round(run_id, recalled))
        lease = activity.info().heartbeat_timeout
        assert lease is not None
        while not working.done():
            try:
                await asyncio.wait([working], timeout=lease.total_seconds() / BEATS_PER_LEASE)
            except asyncio.CancelledError:
                # Temporal has given up on this worker. Cancelling a tool would lose its outcome.
                recalled.set()
            if not working.done():
                activity.heartbeat()
        try:
            return working.result()
        except Exception as error:
            raise _to_be_retried(run_id, error) from None

    async def _round(self, run_id: str, recalled: asyncio.Event) -> Outcome:
        session = await self._session(run_id)
        try:
            return await self._steps(session, recalled)
        except Suspended as waiting:
            return Outcome("waiting", _seconds_to_expiry(waiting))
        except RunCancelled:
            return Outcome("ended")
        except Exception as error:
            if isinstance(error, RunBusy) or _is_outage(error):
                raise
            _log.warning("Run %r failed: %s", run_id, describe_error(error))
            await record_failure(self._store, run_id, error)
            return Outcome("failed", error=type(error).__name__)

    async def _steps(self, session: Session, recalled: asyncio.Event) -> Outcome:
        deadline, has_worked = time.monotonic() + _SECONDS_PER_ROUND, False
        async with self._agent.run(session=session) as steps:
            async for step in steps:
                if step.phase is not Phase.ATTEMPTED:
                    has_worked = has_worked or not step.replayed
                    continue
                # At a sub-agent's step, leaving would cut short its siblings' model calls.
                may_yield = has_worked and step.run_id == session.run_id
                is_due = may_yield and time.monotonic() > deadline
                if is_due or recalled.is_set() or activity.is_worker_shutdown():
                    return Outcome("unfinished")
        return Outcome("ended")

    async def _session(self, run_id: str) -> Session:
        if self._make is None:
            return Session(run_id, checkpointer=self._store)
        made = self._make(run_id, self._store)
        session = await made if inspect.isawaitable(made) else made
        is_right = isinstance(session, Session) and session.run_id == run_id
        if not (is_right and session.checkpointer.location == self._store.location):
            raise ConfigurationError(
                f"make_session gave {session!r}. It must return Session(run_id, gateway, store) "
                "with the run id and the store that it is given."
            )
        return session


def _seconds_to_expiry(waiting: Suspended) -> float | None:
    if not waiting.pending:  # What it was waiting for expired just as it stopped.
        return 0.1
    expiries = [each.expires_at for each in waiting.pending if each.expires_at]
    return max((min(expiries) - datetime.now(UTC)).total_seconds(), 0.1) if expiries else None


def _is_outage(error: BaseException | None) -> bool:
    return isinstance(error, JournalError) and error.transient


def _to_be_retried(run_id: str, error: Exception) -> ApplicationError:
    """Temporal is told only the error's name, since its text may quote the run."""
    is_busy = isinstance(error, RunBusy)
    if not is_busy:
        _log.warning("Run %r will be tried again: %s", run_id, describe_error(error))
    return ApplicationError(
        "The run has another owner." if is_busy else "The worker's log says why.",
        type=type(error).__name__,
        # A dead owner's lease is about to end.
        next_retry_delay=timedelta(seconds=1) if is_busy else None,
        category=ApplicationErrorCategory.BENIGN,
    )
