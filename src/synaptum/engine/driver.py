"""The loop. Resuming is folding the journal, so there is no separate path for a replay."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from types import AsyncGeneratorType

from synaptum.engine import delegation, effects, ending, gate, model, waiting
from synaptum.engine.closing import closing
from synaptum.engine.decide import Action, decide
from synaptum.engine.job import Blueprint, Event, Job, Order, Shared
from synaptum.engine.observer import Observers
from synaptum.engine.opening import check_order, find_task, resume_task, start_task
from synaptum.engine.owner import Owner
from synaptum.engine.reporting import completed_steps, final_step
from synaptum.journal.records import TaskFailed
from synaptum.journal.state import Call, Task
from synaptum.stores.base import STRETCH
from synaptum.values.errors import JournalError, RunBusy, RunCancelled, Suspended
from synaptum.values.steps import FinalStep, Status, Step
from synaptum.values.text import describe_error

Performer = Callable[[Job, list[Call]], AsyncGenerator[Event] | Awaitable[None]]

_PERFORMERS: dict[Action, Performer] = {
    Action.ASK_MODEL: model.ask_model,
    Action.GATE: gate.gate,
    Action.RUN_TOOLS: effects.run_tools,
    Action.DELEGATE: delegation.delegate,
    Action.WAIT: waiting.wait,
    Action.RECOVER: waiting.recover,
    Action.DELIVER: waiting.deliver,
    Action.CONCLUDE: ending.conclude,
    Action.CANCEL: ending.cancel,
}


async def drive(
    agent: Blueprint, order: Order, shared: Shared, parent: Job | None = None
) -> AsyncGenerator[Event]:
    """Own a run for as long as it is iterated."""
    if Owner.is_parked(shared.store, order.run_id):
        # That loop may only be slow, and must not be stopped for an order that is then refused.
        await check_order(shared.store, order)
    owner = await Owner.take(shared.store, order.run_id)
    observers = Observers.of(order.run_id, agent.name, parent.owner.observers if parent else None)
    owner.observers = observers
    try:
        state = shared.states[order.run_id] = await owner.load()
        job = Job(
            agent=agent,
            owner=owner,
            state=state,
            shared=shared,
            parent=parent,
            gateway=shared.gateway,
        )
        task = await _open(job, order)
        if observers and task.end is None:
            job.gateway = observers.wrap(job.gateway)
        owner.work = _work(job, task)
        async for event in owner.work:
            if observers and isinstance(event, Step) and event.run_id == order.run_id:
                observers.tell("step", event)
                if isinstance(event, FinalStep):  # The consumer may never ask for more.
                    observers.end(None)
            owner.park()
            yield event
            owner.unpark()
    except BaseException as error:
        await owner.leave(error)
        raise
    await owner.leave(None)


async def _open(job: Job, order: Order) -> Task:
    if task := find_task(job.state, order):
        await resume_task(job, task)
        return task
    if job.state.tasks and job.state.task.cancel and order.content is not None:
        # A task that was cancelled while nobody ran it has yet to be wound up.
        job.following_up = True
        with suppress(RunCancelled):
            async for _ in _work(job, job.state.task):
                pass
        job.following_up = False
    return await start_task(job, order)


async def _work(job: Job, task: Task) -> AsyncGenerator[Event]:
    completed, reported = completed_steps(job, task), 0
    try:
        while True:
            while (step := next(completed)) is not None:
                yield step
                reported += 1
                if reported % STRETCH == 0:  # A replay waits for nothing, and would hold the loop.
                    await asyncio.sleep(0)
            if task.end is not None:
                break
            action, calls = decide(job.state, job.cleared, job.agent.overlapping)
            work = _PERFORMERS[action](job, calls)
            if isinstance(work, AsyncGeneratorType):
                async with closing(work):
                    async for event in work:
                        yield event
            else:
                await work  # type: ignore[misc]
    except Exception as error:
        await _record_failure(job, error)
        raise
    yield final_step(job, task)


async def _record_failure(job: Job, error: Exception) -> None:
    if isinstance(error, (Suspended, RunBusy, JournalError)):
        return
    text = describe_error(error)
    records = [] if job.state.task.failure == text else [TaskFailed(text)]
    # `pending` does not look into runs that the store lists as failed.
    asks = any(call.in_flight or call.awaits_approval for call in job.state.calls)
    with suppress(JournalError, RunBusy):  # The error that stopped the run matters more.
        await job.owner.write(*records, status=Status.WAITING if asks else Status.FAILED)
