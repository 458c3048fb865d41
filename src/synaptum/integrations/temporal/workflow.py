"""The workflow of a root run. It holds ids only, so no journal can outgrow Temporal's limits.

Every round starts from the journal and does no harm if there is nothing to do. So a signal needs
no content, and one too many costs only a look.

Workflows outlive a deploy, so a change here must issue the same commands for the same history.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

ADVANCE, WAKE, TAKE_OVER = "synaptum.advance", "wake", "take_over"
# Dead workers and store outages are waited out for ever. The engine retries providers.
_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=10))
# A step may take any time: it is the heartbeat that shows a worker to be dead.
_LONGEST_ROUND = timedelta(days=365)
# So that a workflow ends although its run was deleted, or finished outside the fleet.
_LONGEST_WAIT = 86_400.0
# Workers keep no workflow in memory, so each task replays the history.
_MOST_EVENTS = 100


@dataclass
class Assignment:
    """`lease` is how many seconds of a worker's silence mean that it is dead."""

    run_id: str
    lease: float


@dataclass
class Outcome:
    """How a round ended: when to look again if nobody decides, or the name of an error."""

    state: Literal["ended", "failed", "waiting", "unfinished"]
    seconds: float | None = None
    error: str | None = None


def workflow_id(run_id: str) -> str:
    return f"synaptum/{run_id}"


def task_queue(agent: str) -> str:
    """One for each agent, so that a run only reaches workers that have its agent."""
    return f"synaptum/{agent}"


# The sandbox would import Synaptum again for every task, to guard these few lines.
@workflow.defn(name="synaptum.run", sandboxed=False)
class Supervise:
    def __init__(self) -> None:
        self._woken = self._has_lost_owner = False
        self._round: workflow.ActivityHandle[Outcome] | None = None

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.signal(name=TAKE_OVER)
    def take_over(self) -> None:
        """The store knows that an owner is dead sooner than a missed heartbeat shows it."""
        # A worker of the first release ignores this signal, and so must a replay of its history.
        if workflow.patched("take-over"):
            self._woken = self._has_lost_owner = True
            if self._round is not None:
                self._round.cancel()

    @workflow.run
    async def run(self, assignment: Assignment) -> None:
        while workflow.info().get_current_history_length() < _MOST_EVENTS:
            outcome = await self._next_round(assignment)
            if self._woken or outcome.state == "unfinished":
                continue
            if outcome.state == "ended":
                return
            if outcome.state == "failed":
                raise ApplicationError("The run's journal says why.", type=outcome.error)
            with suppress(TimeoutError):
                timeout = min(outcome.seconds or _LONGEST_WAIT, _LONGEST_WAIT)
                await workflow.wait_condition(lambda: self._woken, timeout=timeout)
        workflow.continue_as_new(assignment)

    async def _next_round(self, assignment: Assignment) -> Outcome:
        arguments = [assignment.run_id, True] if self._has_lost_owner else [assignment.run_id]
        self._woken = self._has_lost_owner = False
        self._round = workflow.start_activity(
            ADVANCE,
            args=arguments,
            result_type=Outcome,
            start_to_close_timeout=_LONGEST_ROUND,
            heartbeat_timeout=timedelta(seconds=assignment.lease),
            retry_policy=_RETRIES,
        )
        try:
            return await self._round
        except (ActivityError, asyncio.CancelledError):
            if not self._has_lost_owner:
                raise
            return Outcome("unfinished")
