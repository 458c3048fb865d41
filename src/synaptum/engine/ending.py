"""How a task ends: with an answer that will do, or cancelled."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator

from synaptum.engine.job import Event, Job
from synaptum.engine.outcomes import failed, finished
from synaptum.journal import views
from synaptum.journal.records import Corrected, TaskCancelled, TaskFinished, ToolFinished
from synaptum.journal.state import Call, Task
from synaptum.values.deltas import Discard
from synaptum.values.errors import BadAnswer, ConfigurationError, RunCancelled, ToolError
from synaptum.values.requests import Finish, Response
from synaptum.values.steps import Status
from synaptum.values.text import preview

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
    if job.streaming:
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


async def cancel(job: Job, _: list[Call]) -> None:
    await record_cancellation(job, release=True)


async def record_cancellation(job: Job, *, release: bool) -> None:
    """Every call gets a result, or providers would refuse the rest of the conversation."""
    results = [_last_word(job, call) for call in job.state.calls if call.result is None]
    status = Status.CANCELLED if release else Status.RUNNING
    await job.owner.write(*results, TaskCancelled(), status=status)


def _last_word(job: Job, call: Call) -> ToolFinished:
    if call.happened:
        return finished(job, call, None)
    if call.in_flight:
        return failed(job, call, "The task was cancelled. This call may or may not have run.")
    return failed(job, call, "Not run: the task was cancelled.")


def outcome(job: Job, task: Task) -> Event:
    """The final step of a task that has ended. Raises `RunCancelled` if it has none."""
    run_id, text = job.state.run_id, views.answer(task)
    if text is None:
        by, reason = (task.cancel.by, task.cancel.reason) if task.cancel else ("someone", None)
        raise RunCancelled(
            f"Run {run_id!r} was cancelled by {by}{f' ({reason})' if reason else ''}. "
            "Follow it up with a new task, or fork it."
        )
    try:
        output = job.agent.output.parse(text) if job.agent.output else text
    except ToolError as error:
        raise ConfigurationError(
            f"The recorded answer of run {run_id!r} does not fit this agent's output type: "
            f"{error}. Read it as text with store.load(), or use the type that it was made for."
        ) from None
    return views.final_step(run_id, task, output, (task.done or 0) < job.owner.opened_at)
