"""How a task ends: with an answer that will do, or cancelled."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator

from synaptum.engine.job import Event, Job
from synaptum.engine.outcomes import failed
from synaptum.journal.records import Corrected, TaskCancelled, TaskFinished, ToolFinished
from synaptum.journal.state import Call
from synaptum.values.deltas import Discard
from synaptum.values.errors import BadAnswer, ToolError
from synaptum.values.requests import Finish, Response
from synaptum.values.steps import Status
from synaptum.values.text import describe_error, preview

_log = logging.getLogger("synaptum")


async def conclude(job: Job, _: list[Call]) -> AsyncGenerator[Event]:
    task, turn = job.state.task, job.state.task.turn
    assert turn is not None and turn.response is not None
    response = turn.response
    if response.finish is Finish.REFUSAL:
        raise BadAnswer(
            f"The model refused to answer: {preview(response.message.text, 300)!r}. To try another "
            "way, start a new run, or cancel this task and follow up.",
            response,
        )
    fault = _fault(job, response)
    if fault is None:
        if response.finish is Finish.UNKNOWN:
            _log.warning("The model stopped for an unknown reason: %r", response.raw_finish)
        await job.owner.intend(TaskFinished(), status=Status.FINISHED)
        return
    if job.shared.streaming:
        yield Discard(run_id=job.state.run_id, step_id=turn.id)
    if task.faults >= job.agent.limits.max_corrections:
        raise BadAnswer(
            f"The model gave no usable answer in {task.faults + 1} tries. The last one {fault}. "
            "To try again, resume with a higher Limits(max_corrections=...).",
            response,
        )
    await job.owner.write(Corrected(f"Your answer {fault}. Give your whole answer again."))


def _fault(job: Job, response: Response) -> str | None:
    if response.finish is Finish.LENGTH:
        return "was cut off at the token limit, so it must be shorter"
    if response.finish is Finish.PAUSED:
        return "was interrupted before its end"
    if not response.message.text.strip():
        return "was empty"
    try:
        if job.agent.output:
            job.agent.output.parse(response.message.text)
    except ToolError as error:
        return f"does not fit the schema: {error}"
    return None


async def cancel(job: Job, calls: list[Call]) -> None:
    """Every call gets a result, or providers would refuse the rest of the conversation."""
    for call in calls:
        if call.remote_task and (remote := job.agent.remotes.get(call.call.name)):
            try:
                await remote.cancel(call.remote_task)
            except Exception as error:
                _log.warning("%s could not be told to stop: %s", remote.name, describe_error(error))
    status = Status.RUNNING if job.following_up else Status.CANCELLED
    await job.owner.write(*(_last_word(job, c) for c in calls), TaskCancelled(), status=status)


def _last_word(job: Job, call: Call) -> ToolFinished:
    if call.in_flight:
        return failed(job, call, "The task was cancelled. This call may or may not have run.")
    return failed(job, call, "Not run: the task was cancelled.")
