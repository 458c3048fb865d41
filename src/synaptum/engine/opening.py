"""Matching an order to a run: start it, resume it or follow it up, and notice a changed agent."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from synaptum.context.prefix import prefix_changes
from synaptum.engine.job import Blueprint, Job, Order
from synaptum.journal import views
from synaptum.journal.fold import PREFIX_PARTS
from synaptum.journal.records import FORMAT, PrefixSet, Record, RunStarted, TaskStarted
from synaptum.journal.state import State, Task
from synaptum.stores.base import Checkpointer
from synaptum.values.errors import ConfigurationError, RunNotFound
from synaptum.values.messages import text_of
from synaptum.values.requests import Request, ToolDefinition
from synaptum.values.text import preview


async def start_task(job: Job, order: Order) -> Task:
    state = job.state
    if order.content is None:
        raise ConfigurationError(
            f"There is no task to resume in run {state.run_id!r} of {job.owner.store.location}. "
            "Give a task to start one, or check the run id, the message id and the store."
        )
    _require_room_for_a_task(state)
    records = _accept_changes(job)
    if not state.tasks:
        records.append(RunStarted(FORMAT, job.agent.name, order.nonce or secrets.token_hex(16)))
    await job.owner.write(*records, TaskStarted(order.content, order.message_id))
    return state.task


async def check_order(store: Checkpointer, order: Order) -> None:
    """Refuse an order that does not fit its run, without claiming the run."""
    with suppress(RunNotFound):
        state = (await store.load(order.run_id))._state
        if find_task(state, order) is None and order.content is not None:
            _require_room_for_a_task(state)


def _require_room_for_a_task(state: State) -> None:
    if state.tasks and state.task.end is None and state.task.cancel is None:
        raise ConfigurationError(
            f"Run {state.run_id!r} has not finished {preview(text_of(state.task.content))!r}, so "
            "it takes no follow-up yet. Resume it by running it with no task, or cancel it."
        )


async def resume_task(job: Job, task: Task) -> None:
    if task.end is None:
        if not task.cancel and (accepted := _accept_changes(job)):
            await job.owner.write(*accepted)
        return
    # Reading an ended task needs no claim. Taking in a late decision marked the run as running.
    if job.state.task.end is not None and job.state.length > job.owner.opened_at:
        await job.owner.write(status=views.status(job.state, False, ()))
    await job.owner.release()


def agent_changes(state: State, agent: Blueprint) -> list[str]:
    """How an agent differs from the one that has been running, in ways that need accepting."""
    if state.prefix is None:
        return []
    free = {"sampling"}
    if agent.instructions is not None:
        free.add("system")
    if agent.prefix.model is None:  # It takes whichever model its gateway has.
        free.add("model")
    changes = prefix_changes(state.prefix, prefix_for(state, agent, agent.prefix.system))
    return [change.english for change in changes if change.part not in free]


def prefix_for(state: State, agent: Blueprint, system: str | None) -> Request:
    tools = agent.prefix.tools
    # Tools that only come in another order keep the run's, and with it the provider's cache.
    if state.prefix and _same_set(state.prefix.tools, tools):
        tools = state.prefix.tools
    return msgspec.structs.replace(agent.prefix, system=system, tools=tools)


def prefix_record(state: State, prefix: Request) -> PrefixSet | None:
    """The record that makes `prefix` the run's, if it is not already."""
    if prefix is state.prefix:
        return None
    before = state.prefix or Request()
    changed = {
        part: getattr(prefix, part)
        for part in PREFIX_PARTS
        if getattr(prefix, part) != getattr(before, part)
    }
    if changed or state.prefix is None:
        return PrefixSet(**changed)
    return None


def _same_set(a: Sequence[ToolDefinition], b: Sequence[ToolDefinition]) -> bool:
    return a is b or {tool.name: tool for tool in a} == {tool.name: tool for tool in b}


def find_task(state: State, order: Order) -> Task | None:
    """The recorded task that an order is about, or `None` if it is a new one."""
    if not state.tasks:
        return None
    if order.nonce not in (None, state.nonce):
        raise ConfigurationError(
            f"The store has a run {state.run_id!r} that is left over from another parent, as "
            "after an interrupted import. Delete it, and resume."
        )
    if order.message_id is not None:
        task = next((each for each in state.tasks if each.message_id == order.message_id), None)
        if task is None and not order.follow_up and order.content is not None:
            raise _different_task(state, state.task, order)
    elif order.follow_up:
        task = None
    else:
        # A program that is run again from the top meets its first task, not its latest.
        is_first = state.task.content != order.content == state.tasks[0].content
        task = state.tasks[0] if is_first else state.task
    if task is not None and order.content not in (None, task.content):
        raise _different_task(state, task, order)
    return task


def _different_task(state: State, task: Task, order: Order) -> ConfigurationError:
    return ConfigurationError(
        f"Run {state.run_id!r} has the task {preview(text_of(task.content))!r}, and was given a "
        f"different one: {preview(text_of(order.content or ()))!r}. To resume it, give no task. "
        "For a new task, use a new run id, or follow_up=True (with a new message_id, if any)."
    )


def _accept_changes(job: Job) -> list[Record]:
    state, agent = job.state, job.agent
    changes = agent_changes(state, agent)
    if not changes or state.prefix is None:
        return []
    if not job.shared.accept_changes:
        raise ConfigurationError(
            f"Agent {agent.name!r} has changed since run {state.run_id!r} last ran "
            f"({'; '.join(changes)}). Resume it with the agent as it was, or go on with this one "
            "by passing Session(..., accept_changes=True). An upgrade of pydantic can reword a "
            "schema too."
        )
    system = state.prefix.system if agent.instructions else agent.prefix.system
    record = prefix_record(state, prefix_for(state, agent, system)) or PrefixSet()
    return [msgspec.structs.replace(record, accepted=tuple(changes))]
