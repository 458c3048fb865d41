"""The loop. Resuming is folding the journal, so there is no separate path for a replay."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from typing import Any

from synaptum.engine import effects, ending, gate, model, waiting
from synaptum.engine.decide import Action, decide
from synaptum.engine.job import Blueprint, Event, Job, Order
from synaptum.engine.opening import open_task
from synaptum.engine.owner import Owner
from synaptum.gateways.base import Gateway
from synaptum.journal import views
from synaptum.journal.records import TaskFailed, TaskFinished
from synaptum.journal.state import Call, Task, Turn
from synaptum.stores.base import Checkpointer
from synaptum.values.errors import JournalError, RunBusy, Suspended
from synaptum.values.steps import Phase, Status
from synaptum.values.text import describe_error
from synaptum.values.verdicts import Risk

Performer = Callable[[Job, list[Call]], AsyncGenerator[Event] | Awaitable[None]]

_PERFORMERS: dict[Action, Performer] = {
    Action.ASK_MODEL: model.ask_model,
    Action.GATE: gate.gate,
    Action.RUN_TOOLS: effects.run_tools,
    Action.WAIT: waiting.wait,
    Action.RECOVER: waiting.recover,
    Action.DELIVER: waiting.deliver,
    Action.CONCLUDE: ending.conclude,
    Action.CANCEL: ending.cancel,
}


async def drive(
    agent: Blueprint, order: Order, run_id: str, store: Checkpointer, gateway: Gateway, deps: Any
) -> AsyncGenerator[Event]:
    """Own a run for as long as it is iterated."""
    owner = await Owner.take(store, run_id)
    try:
        await owner.load()
        job = Job(agent=agent, owner=owner, gateway=gateway, deps=deps, streaming=order.streaming)
        task = await open_task(job, order)
        if task.end is not None:
            await _leave_as_found(job)
        async with aclosing(_work(job, task)) as events:
            async for event in events:
                owner.park()
                yield event
                owner.unpark()
    finally:
        await owner.release()


async def _work(job: Job, task: Task) -> AsyncGenerator[Event]:
    tools = job.agent.tools.values()
    overlapping = {tool.name for tool in tools if tool.idempotent and tool.risk is Risk.READ}
    completed = _completed_steps(job, task)
    try:
        while True:
            while (step := next(completed)) is not None:
                yield step
            if task.end is not None:
                break
            action, calls = decide(job.state, job.cleared, overlapping)
            work = _PERFORMERS[action](job, calls)
            if isinstance(work, AsyncGenerator):
                async with aclosing(work):
                    async for event in work:
                        yield event
            else:
                await work
    except (Suspended, RunBusy, JournalError):
        raise
    except Exception as error:
        await _record_failure(job, describe_error(error))
        raise
    yield ending.outcome(job, task)


def _completed_steps(job: Job, task: Task) -> Iterator[Event | None]:
    """The task's completed steps in order, with `None` wherever the next is not ready yet."""
    run_id, opened_at, index = job.state.run_id, job.owner.opened_at, 0
    while True:
        while index == len(task.steps):
            yield None
        step = task.steps[index]
        told = False
        while True:
            replayed = step.done is not None and step.done < opened_at
            if isinstance(step, Call) and step.request and step.decision and not told:
                told = True
                yield views.approval_step(run_id, step, step.request, replayed)
            if step.done is not None or task.end is not None:
                break
            yield None
        if isinstance(step, Call):
            yield views.tool_step(run_id, step, Phase.COMPLETED, replayed)
        elif isinstance(step, Turn) and step.response:
            yield views.model_step(run_id, step, step.attempts[-1], replayed)
        index += 1


async def _leave_as_found(job: Job) -> None:
    """Reading an ended task needs no claim. Taking in a late decision marked the run running."""
    end = job.state.task.end
    if end is not None and job.state.length > job.owner.opened_at:
        finished = isinstance(end, TaskFinished)
        await job.owner.write(status=Status.FINISHED if finished else Status.CANCELLED)
    await job.owner.release()


async def _record_failure(job: Job, error: str) -> None:
    records = [] if job.state.task.failure == error else [TaskFailed(error)]
    # `pending` does not look into runs that the store lists as failed.
    asks = any(call.unknown or call.awaits_approval for call in job.state.calls)
    with suppress(JournalError, RunBusy):  # The error that stopped the run matters more.
        await job.owner.write(*records, status=Status.WAITING if asks else Status.FAILED)
