"""Doing a served agent's runs in the background, and picking up those that can go on."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from synaptum import control
from synaptum.agent import Agent
from synaptum.integrations._tracing import continue_trace
from synaptum.integrations.a2a.tasks import run_prefix
from synaptum.run import Run
from synaptum.session import Session
from synaptum.stores.base import Checkpointer
from synaptum.values.errors import (
    ConfigurationError,
    JournalError,
    RunBusy,
    RunCancelled,
    Suspended,
)
from synaptum.values.messages import Content
from synaptum.values.steps import Phase, Status, Step
from synaptum.values.text import describe_error

SWEEP_EVERY = 5.0
GRACE = 10.0
_POLL_EVERY = 1.0
_log = logging.getLogger("synaptum")


@dataclass
class Request:
    """A new message for a run, and the headers that it came with."""

    content: list[Content]
    message_id: str
    headers: Mapping[str, str] = field(repr=False)


class Workers:
    """At most one worker for each run. Between processes, the store's claims see to that."""

    def __init__(
        self, agent: Agent[Any], store: Checkpointer, session: Callable[[str], Session]
    ) -> None:
        self.agent, self.store, self._session = agent, store, session
        self.is_stopping = False
        self._running: dict[str, asyncio.Task[None]] = {}
        self._unresumable: set[str] = set()
        # A worker must not inherit the span of whichever request happened to wake it.
        self._context = contextvars.copy_context()

    async def submit(self, run_id: str, request: Request) -> None:
        """Return once the message is in the journal, or has failed to get there."""
        while worker := self._running.get(run_id):  # It is winding up the task before.
            await asyncio.wait([worker])
        self._unresumable.discard(run_id)
        await self._start(run_id, request).wait()

    def resume(self, run_id: str) -> None:
        if run_id not in self._running and run_id not in self._unresumable:
            self._start(run_id, None)

    def wind_up(self, run_id: str) -> None:
        """A cancelled run must tell its own delegates to stop, even if its agent has changed."""
        self._unresumable.discard(run_id)
        self.resume(run_id)

    async def pause(self, run_id: str) -> None:
        """Wait until it is worth reading the run again. Another process may be changing it."""
        if worker := self._running.get(run_id):
            await asyncio.wait([worker], timeout=_POLL_EVERY)
        else:
            await asyncio.sleep(_POLL_EVERY)

    async def sweep(self) -> None:
        """Keep resuming the runs that a dead server left, or that a person has decided on."""
        while True:
            try:
                for run in await control.runs(self.store, status=Status.RESUMABLE):
                    if run.run_id.startswith(run_prefix(self.agent)):
                        self.resume(run.run_id)
            except JournalError as error:
                _log.warning("The runs to resume could not be listed: %s", describe_error(error))
            await asyncio.sleep(SWEEP_EVERY)

    async def stop(self) -> None:
        """Let steps in flight finish, since cutting a tool short makes its effect unknown."""
        self.is_stopping = True
        if workers := list(self._running.values()):
            try:
                await asyncio.wait(workers, timeout=GRACE)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)

    def _start(self, run_id: str, request: Request | None) -> asyncio.Event:
        opened = asyncio.Event()

        def ended(_: object) -> None:
            del self._running[run_id]
            opened.set()

        if self.is_stopping:
            opened.set()
        else:
            work = self._work(run_id, request, opened)
            self._running[run_id] = asyncio.create_task(work, context=self._context.copy())
            self._running[run_id].add_done_callback(ended)
        return opened

    async def _work(self, run_id: str, request: Request | None, opened: asyncio.Event) -> None:
        try:
            async with self._run(run_id, request) as run:
                async for step in run:
                    opened.set()
                    if self.is_stopping and step.phase is Phase.ATTEMPTED:
                        break
        except (RunBusy, RunCancelled):
            pass
        except Suspended as waiting:
            _log.warning("%s", waiting)
        except Exception as error:
            _log.error("Run %r stopped: %s", run_id, describe_error(error))
            # The journal has no record of this refusal, so every sweep would meet it again.
            if isinstance(error, ConfigurationError) and not request and not opened.is_set():
                self._unresumable.add(run_id)

    def _run(self, run_id: str, request: Request | None) -> Run[Any, Step]:
        session = self._session(run_id)
        if request is None:
            return self.agent.run(session=session)
        continue_trace(request.headers)
        return self.agent.run(
            request.content, session=session, follow_up=True, message_id=request.message_id
        )
