"""The runner behind an A2A server."""

from __future__ import annotations

import asyncio
import logging
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from synaptum import Agent, Runner, RunNotFound, Session, Status, SynaptumError, control
from synaptum.extending import describe_error
from synaptum.integrations._tracing import continue_trace, trace_of
from synaptum.integrations.a2a.tasks import awaits_its_agent, run_prefix
from synaptum.stores import Checkpointer

GRACE = 10.0
_MOST_TRACES = 10_000
_log = logging.getLogger("synaptum")


class ServedRunner(Runner):
    """Works on the runs that peers have started with one agent, and on no others."""

    streams = False  # Peers are told of changes of state, and not of tokens.

    def __init__(
        self, agent: Agent[Any], store: Checkpointer, session: Callable[[str], Session]
    ) -> None:
        super().__init__(store, agent, self._session_in_trace, concurrency=sys.maxsize)
        self.agent, self.is_stopping, self._new_session = agent, False, session
        self._traces: OrderedDict[tuple[str, str | None], Mapping[str, str]] = OrderedDict()
        # Having no agents, it leaves each session to be made in the task that runs it.
        self._submitter = Runner(store)

    async def __aenter__(self) -> Self:
        await self._retry_what_awaits_the_agent()
        return await super().__aenter__()

    async def __aexit__(self, *exc_info: object) -> None:
        self.is_stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE):
                await super().__aexit__(*exc_info)

    async def accept(
        self, run_id: str, content: Sequence[object], message_id: str, headers: Mapping[str, str]
    ) -> None:
        """Return once a peer's message is in the store."""
        if trace := trace_of(headers):
            self._traces[run_id, message_id] = trace
            if len(self._traces) > _MOST_TRACES:
                self._traces.popitem(last=False)
        await self._submitter.submit(
            self.agent, content, run_id=run_id, follow_up=True, message_id=message_id
        )
        await self.dispatch(run_id, self.agent.name)

    def takes(self, run_id: str, agent: str) -> bool:
        return super().takes(run_id, agent) and run_id.startswith(run_prefix(self.agent))

    def pause(self, run_id: str, *, at_once: bool = False) -> None:
        """A model call in flight is paid for, so it gets the grace period too."""
        super().pause(run_id, at_once=False)

    async def _session_in_trace(self, run_id: str, store: Checkpointer) -> Session:
        """Puts the work in the trace of the request that brought the message being answered."""
        if self._traces:
            run = await store.load(run_id)
            current = run.tasks[-1]
            is_over = run.answer is not None or current.cancelled_by is not None
            message_id = run.queued[0][1] if is_over and run.queued else current.message_id
            if trace := self._traces.pop((run_id, message_id), None):
                continue_trace(trace)
        return self._new_session(run_id)

    async def _retry_what_awaits_the_agent(self) -> None:
        """This server may have the agent as it was, or leave to accept its changes."""
        try:
            for each in await control.runs(self.store, status=Status.FAILED, agent=self.agent.name):
                with suppress(RunNotFound):
                    is_ours = self.takes(each.run_id, each.agent)
                    if is_ours and awaits_its_agent(await self.store.load(each.run_id)):
                        await self._submitter.submit(self.agent, run_id=each.run_id)
        except SynaptumError as error:
            _log.warning("The runs to resume could not be read: %s", describe_error(error))
