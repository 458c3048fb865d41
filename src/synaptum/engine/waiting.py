"""What a run cannot decide for itself: approvals, and effects whose outcome is unknown."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncGenerator

from synaptum.engine.job import Event, Job
from synaptum.engine.outcomes import failed, finished, settled
from synaptum.journal import views
from synaptum.journal.records import ApprovalDecided, ToolLost
from synaptum.journal.state import Call
from synaptum.tools.tool import run_reconcile
from synaptum.values.errors import Suspended, UncertainEffect
from synaptum.values.pending import Happened, NotHappened
from synaptum.values.steps import Phase, Status
from synaptum.values.text import describe_error

# A tool that always fails, and whose hook always says "it did not happen", must not loop for ever.
_MOST_ATTEMPTS = 3
_log = logging.getLogger("synaptum")


async def wait(job: Job, calls: list[Call]) -> AsyncGenerator[Event]:
    for call in calls:
        if call.request and views.has_expired(call, time.time()):
            await job.owner.decide(ApprovalDecided(call.number, call.request.digest, False))
            return
    for event in new_requests(job):
        yield event
    if await job.owner.write_unless_news(status=Status.WAITING):
        steps = ", ".join(f"{call.id} ({call.call.name})" for call in calls)
        raise Suspended(
            f"Run {job.state.run_id!r} is waiting for approval of {steps}. Decide with "
            "synaptum.control or `synaptum approve` and `deny`, then run it again.",
            views.pending(job.state, False, time.time()),
        )


async def recover(job: Job, calls: list[Call]) -> AsyncGenerator[Event]:
    (call,) = calls
    if call.lost is None:
        await job.owner.write(ToolLost(call.number, views.PROCESS_STOPPED))
    if answer := await _reconcile(job, call):
        await job.owner.decide(settled(call, answer, "reconcile"))
        gave_up = call.attempts >= _MOST_ATTEMPTS and call.lost != views.PROCESS_STOPPED
        if gave_up and not call.happened:
            text = f"{call.call.name} failed {call.attempts} times, with no effect: {call.lost}"
            await job.owner.write(failed(job, call, text))
        return
    yield views.call_step(job.state.run_id, call, Phase.WAITING)
    for event in new_requests(job):
        yield event
    if await job.owner.write_unless_news(status=Status.UNCERTAIN):
        raise UncertainEffect(
            f"It is not known whether {call.call.name} had its effect in step {call.id} of run "
            f"{job.state.run_id!r}: {call.lost}. It will not be repeated blindly. Find out, say so "
            "with synaptum.control.settle or `synaptum settle`, then run it again.",
            views.pending(job.state, False, time.time()),
        )


async def deliver(job: Job, calls: list[Call]) -> None:
    await job.owner.write(*(finished(job, call, None) for call in calls))


def new_requests(job: Job) -> list[Event]:
    steps: list[Event] = []
    for call in job.state.calls:
        if call.request and call.awaits_approval and call.number not in job.shown:
            job.shown.add(call.number)
            steps.append(views.approval_step(job.state.run_id, call, call.request))
    return steps


async def _reconcile(job: Job, call: Call) -> Happened | NotHappened | None:
    tool = job.agent.tools.get(call.call.name)
    if tool is None or tool.reconcile is None:
        return None
    try:
        values = tool._parameters.bind(call.call.arguments)
        async with asyncio.timeout(tool.timeout):
            return await run_reconcile(tool, values, job.context(call, values))
    except Exception as error:
        _log.warning("The reconcile hook of %s failed: %s", tool.name, describe_error(error))
        return None
