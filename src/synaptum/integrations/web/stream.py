"""One AG-UI response. It ends when the thread has nothing left to do, or needs this caller."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import AsyncGenerator
from typing import Any

from ag_ui import core as ag

from synaptum import (
    DecisionError,
    FinalStep,
    RunCancelled,
    RunFailed,
    Runner,
    RunState,
    Status,
    Suspended,
    SynaptumError,
)
from synaptum.extending import closing, describe_error, to_text
from synaptum.integrations.web import callers, questions
from synaptum.integrations.web.callers import Caller
from synaptum.integrations.web.transcript import Transcript, activity

LOOK_EVERY = 0.25
"""The seconds between looks at a run that waits for someone else."""

_PAST_THE_END = 2**31 - 1
_log = logging.getLogger("synaptum")


async def refusal(given: ag.RunAgentInput, error: DecisionError) -> AsyncGenerator[ag.BaseEvent]:
    yield _started(given)
    yield ag.RunErrorEvent(message=str(error), code="not_resumed")


def _started(given: ag.RunAgentInput) -> ag.BaseEvent:
    return ag.RunStartedEvent(
        thread_id=given.thread_id, run_id=given.run_id, protocol_version=ag.PROTOCOL_VERSION
    )


class Stream:
    def __init__(self, runner: Runner, caller: Caller, given: ag.RunAgentInput) -> None:
        self._runner, self._store, self._caller = runner, runner.store, caller
        self._given, self._run_id = given, given.thread_id
        self._told = Transcript(self._run_id)
        self._outcome: Any = ag.RunFinishedSuccessOutcome()
        self._result: Any = None

    async def events(
        self, before: RunState | None, added: ag.UserMessage | None
    ) -> AsyncGenerator[ag.BaseEvent]:
        yield _started(self._given)
        yield self._told.snapshot(before, added)
        try:
            for message_id in _to_follow(before, added):
                async with closing(self._answer(message_id)) as events:
                    async for event in events:
                        yield event
                if isinstance(self._outcome, ag.RunFinishedInterruptOutcome):
                    break
            run = await self._store.load(self._run_id)
        except SynaptumError as error:
            _log.error("Run %r cannot be followed: %s", self._run_id, describe_error(error))
            yield ag.RunErrorEvent(message="The thread cannot be read.", code="unavailable")
            return
        yield self._told.snapshot(run)
        yield self._ending(run)

    def _ending(self, run: RunState) -> ag.BaseEvent:
        if isinstance(self._outcome, RunFailed):
            # An error may name hosts, files and accounts.
            why = run.error if callers.supervises(self._caller, run) else None
            message = why or "The agent stopped with an error. Try again."
            return ag.RunErrorEvent(message=message, code="failed")
        return ag.RunFinishedEvent(
            thread_id=self._run_id,
            run_id=self._given.run_id,
            outcome=self._outcome,
            result=self._result,
        )

    async def _answer(self, message_id: str | None) -> AsyncGenerator[ag.BaseEvent]:
        """Follow one message, through any waits for other people."""
        self._outcome = self._result = None
        while self._outcome is None:
            self._told.begin(message_id)
            try:
                following = self._runner.follow(self._run_id, message_id, stream=True, wait=False)
                async with following as steps:
                    async for step in steps:
                        for event in self._told.events(step):
                            yield event
                        if isinstance(step, FinalStep) and not isinstance(step.output, str):
                            self._result = json.loads(to_text(step.output))
                self._outcome = ag.RunFinishedSuccessOutcome()
            except RunCancelled:
                self._outcome = ag.RunFinishedCancelledOutcome()
            except RunFailed as failure:
                self._outcome = failure
            except Suspended as suspended:
                async with closing(self._wait(suspended)) as events:
                    async for event in events:
                        yield event
            for event in self._told.close():
                yield event

    async def _wait(self, suspended: Suspended) -> AsyncGenerator[ag.BaseEvent]:
        """An interrupt that its client may not answer would be a dead end, so the stream stays."""
        run_ids = list({self._run_id, *(each.run_id for each in suspended.pending)})
        before = await self._marks(run_ids)
        run = await self._store.load(self._run_id)
        if interrupts := questions.interrupts(self._caller, run):
            self._outcome = ag.RunFinishedInterruptOutcome(interrupts=interrupts)
        elif run.pending == suspended.pending:
            waits = [{"kind": each.kind, "tool": each.tool} for each in run.pending]
            yield activity("waiting", self._run_id, {"for": waits})
            while await self._marks(run_ids) == before:
                await asyncio.sleep(LOOK_EVERY)
            yield activity("waiting", self._run_id, {"for": []})

    async def _marks(self, run_ids: list[str]) -> list[object]:
        """What changes when a run is decided or goes on, read without its journal."""
        found = [await self._store.read_from(each, _PAST_THE_END) for each in run_ids]
        return [(each.length, len(each.inbox), each.owned) for each in found]


def _to_follow(run: RunState | None, added: ag.UserMessage | None) -> list[str | None]:
    """The ids of the messages that have yet to be answered, or else that of the last."""
    later = [*(id for _, id in (run.queued if run else ())), *([added.id] if added else ())]
    if run is None or run.tasks[-1].rewound_by is not None:
        return later
    current = run.tasks[-1].message_id
    return (
        later if later and (current is None or run.status is Status.FINISHED) else [current, *later]
    )
