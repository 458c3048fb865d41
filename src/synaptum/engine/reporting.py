"""Yielding what is complete, in step order, whether it happened just now or in another process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from synaptum.engine.job import Event, Job
from synaptum.journal import views
from synaptum.journal.state import Call, Task
from synaptum.values.errors import ConfigurationError, RunCancelled, ToolError
from synaptum.values.steps import DelegateStep, Phase


def completed_steps(job: Job, task: Task) -> Iterator[Event | None]:
    """The task's completed steps, with `None` wherever the next is not ready yet."""
    run_id, opened_at, index = job.state.run_id, job.owner.opened_at, 0
    while True:
        while index == len(task.steps):
            yield None
        step, told = task.steps[index], False
        while True:
            replayed = step.done is not None and step.done < opened_at
            if isinstance(step, Call) and step.request and step.decision and not told:
                told = True
                yield views.approval_step(run_id, step, step.request, replayed)
            if step.done is not None or task.end is not None:
                break
            yield None
        if isinstance(step, Call):
            yield _typed(job, step, views.call_step(run_id, step, Phase.COMPLETED, replayed))
        elif step.response:
            yield views.model_step(run_id, step, step.attempts[-1], replayed)
        index += 1


def final_step(job: Job, task: Task) -> Event:
    """The answer of a task that has ended. Raises `RunCancelled` if it has none."""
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


def _typed(job: Job, call: Call, step: Event) -> Event:
    """Give a child's answer the child's output type, which the journal does not know."""
    child = job.agent.delegates.get(call.call.name)
    if isinstance(step, DelegateStep) and step.output and child and (output := child().output):
        with suppress(ToolError):
            return msgspec.structs.replace(step, output=output.parse(step.output))
    return step
