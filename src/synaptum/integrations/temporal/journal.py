"""The two things that the fleet writes itself: a task for a worker to find, and why one gave up."""

from __future__ import annotations

import asyncio
import secrets
import time
from contextlib import suppress

from synaptum.engine.job import Order
from synaptum.engine.opening import find_task
from synaptum.engine.owner import Owner
from synaptum.journal.fold import fold
from synaptum.journal.records import FORMAT, Record, RunStarted, TaskFailed, TaskStarted
from synaptum.journal.state import State, Task
from synaptum.stores import Checkpointer
from synaptum.values.errors import ConfigurationError, JournalError, RunBusy, RunNotFound
from synaptum.values.steps import Status
from synaptum.values.text import describe_error

# A store's listings read a waiting run in full, which is right for any that is open.
_OPEN = Status.WAITING


async def record_task(store: Checkpointer, agent: str, order: Order) -> Task:
    """The task that an order is about, which is written unless the run has it already."""
    started = time.monotonic()
    while True:
        # Only reading, so that repeating an order never has to wait for the worker.
        state = State(order.run_id)
        with suppress(RunNotFound):
            state = fold(order.run_id, (await store.read(order.run_id)).records(order.run_id))
        if task := _known_task(store, state, agent, order):
            return task
        try:
            return await _write_task(store, agent, order)
        except RunBusy:  # Most likely, the same order is being given elsewhere.
            if time.monotonic() - started > store.patience:
                raise
            await asyncio.sleep(0.05)


async def record_failure(store: Checkpointer, run_id: str, error: Exception) -> None:
    """The engine records no error that stops it from opening a run, but here nobody catches one."""
    text = describe_error(error)
    owner = await Owner.take(store, run_id)
    try:
        state = await owner.load()
        if state.tasks and state.task.end is None and state.task.failure != text:
            await owner.write(TaskFailed(text), status=_OPEN)
    except JournalError as fault:
        if fault.transient:  # Otherwise the run is damaged, and says so to whoever reads it.
            raise
    finally:
        await owner.release()


async def _write_task(store: Checkpointer, agent: str, order: Order) -> Task:
    owner = await Owner.take(store, order.run_id)
    try:
        state = await owner.load()
        if task := _known_task(store, state, agent, order):
            return task
        records: list[Record] = []
        if not state.tasks:
            records.append(RunStarted(FORMAT, agent, secrets.token_hex(16)))
        records.append(TaskStarted(order.content or (), order.message_id))
        await owner.write(*records, status=_OPEN)
        return state.task
    finally:
        await owner.release()


def _known_task(store: Checkpointer, state: State, agent: str, order: Order) -> Task | None:
    """`None` if the order's task is new and may be added."""
    if state.tasks and state.agent != agent:
        raise ConfigurationError(
            f"Run {state.run_id!r} belongs to the agent {state.agent!r}, not to {agent!r}. "
            "Name that agent, or use another run id."
        )
    if task := find_task(state, order):
        return task
    if order.content is None:
        raise ConfigurationError(
            f"Run {state.run_id!r} of {store.location} has no such task to resume. Give a task, "
            "or check the run id, the message id and the store."
        )
    if state.tasks and state.task.end is None:
        raise ConfigurationError(
            f"Run {state.run_id!r} has not ended its last task, so it takes no follow-up yet. "
            "Wait for that one. If it failed, submit the run with no task: a worker then resumes "
            "it or, if it has been cancelled, winds it up."
        )
    return None
