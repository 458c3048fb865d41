"""Matching a request to a run: start a task, resume one, or say why neither can be done."""

from __future__ import annotations

import secrets
from contextlib import suppress

import msgspec

from synaptum.engine import finish
from synaptum.engine.active import ActiveRun
from synaptum.engine.owner import Owner
from synaptum.engine.prefix import agent_changes, prefix_for, prefix_record
from synaptum.engine.spec import RunRequest
from synaptum.journal import records as r
from synaptum.journal.run_state import RunState
from synaptum.journal.state import State, Task
from synaptum.stores.base import Checkpointer
from synaptum.values.errors import ConfigurationError, ConversationBusy, RunBusy, RunNotFound
from synaptum.values.messages import Content, text_of
from synaptum.values.steps import Status
from synaptum.values.text import preview

BY_A_LATER_MESSAGE = "a later message"
"""Who cancels a failed task, so that its conversation can go on."""

_WAYS_OUT = {
    Status.RUNNING: "Wait for its answer, add to it with control.steer, or stop it with "
    "control.cancel.",
    Status.WAITING: "Answer that with synaptum.control and run it again, or cancel it.",
    Status.UNCERTAIN: "Settle that with control.settle, and run it again.",
}


async def claim(store: Checkpointer, request: RunRequest) -> Owner:
    other = Owner.here(store, request.run_id)
    if other is not None and other.is_abandoned:
        # Its consumer may yet come back, and must not be stopped for a request that is refused.
        with suppress(RunNotFound):
            stored = await store.load(request.run_id)
            if (
                request.content
                and not find_task(stored._state, request)
                and _is_busy(stored._state)
            ):
                raise _busy(stored)
    try:
        return await Owner.take(store, request.run_id)
    except RunBusy:
        if not request.follow_up:
            raise
        raise ConversationBusy(
            f"Run {request.run_id!r} is being run by another process or task, so the message was "
            f"not taken. {_WAYS_OUT[Status.RUNNING]} A Runner would queue the message instead."
        ) from None


async def open_task(run: ActiveRun, request: RunRequest) -> Task | None:
    """The task to work on, or `None` if the current one has to be wound up first."""
    state, owner = run.state, run.owner
    if run.parent is not None:
        run.parent.children[state.run_id] = state
    task = find_task(state, request)
    wants_next = task is None or (request.content is None and request.message_id is None)
    if wants_next and _is_given_up(state, is_new=task is None and request.content is not None):
        await owner.write(r.CancelRequested(state.task.number, BY_A_LATER_MESSAGE))
    if wants_next and state.queue and state.task.end:
        task = await _start_queued(run, request, task)
    elif task is None:
        return await _start(run, request)
    if task.end is None:
        await _resume(run)
    # Reading an ended task needs no claim. Taking in a late decision marked the run as running.
    elif state.task.end is not None and state.length > owner.opened_at:
        while not await owner.rest():
            pass
    else:
        await owner.release()
    return task


def find_task(state: State, request: RunRequest) -> Task | None:
    """The recorded task that a request is about, or `None` if it has yet to start."""
    if not state.tasks:
        return None
    if request.nonce not in (None, state.nonce):
        raise ConfigurationError(
            f"The store has a run {state.run_id!r} that is left over from another parent, as "
            "after an interrupted import. Delete it, and resume."
        )
    if request.history and request.history != state.imported:
        raise ConfigurationError(
            f"Run {state.run_id!r} has begun, with another history. history= is for a new run: "
            "leave it out to follow this one up, or use a new run id."
        )
    task = _named_task(state, request)
    if task is not None and request.content not in (None, task.content):
        raise _different_task(state, task.content, request)
    return task


def find_queued(state: State, request: RunRequest) -> r.MessageQueued | None:
    if request.message_id is None:
        return None
    found = next((each for each in state.queue if each.message_id == request.message_id), None)
    if found and request.content not in (None, found.content):
        raise _different_task(state, found.content, request)
    return found


def first_records(state: State, agent: str, request: RunRequest) -> list[r.Record]:
    """What a new run's first task comes after."""
    if state.tasks:
        return []
    nonce = request.nonce or secrets.token_hex(16)
    started = r.RunStarted(r.FORMAT, agent, nonce, tags=dict(request.tags))
    return [started, r.HistoryImported(request.history)] if request.history else [started]


def nothing_to_resume(store: Checkpointer, run_id: str) -> ConfigurationError:
    return ConfigurationError(
        f"There is no task to resume in run {run_id!r} of {store.location}. "
        "Give a task to start one, or check the run id, the message id and the store."
    )


def _named_task(state: State, request: RunRequest) -> Task | None:
    if request.message_id is not None:
        task = state.by_message_id.get(request.message_id)
        is_new = task is None and request.content is not None and not find_queued(state, request)
        if is_new and state.conversation and not request.follow_up:
            raise _different_task(state, state.conversation[-1].content, request)
        return task
    if request.content is None:
        was_answered = isinstance(state.task.end, r.TaskFinished)
        return None if state.task.rewound and was_answered else state.task
    if request.follow_up or not state.conversation:
        return None
    # A program that is run again from the top meets its first task, not its latest.
    first, last = state.conversation[0], state.conversation[-1]
    return first if last.content != request.content == first.content else last


def _is_given_up(state: State, *, is_new: bool) -> bool:
    """A failed task makes way for a queued message. One that was refused makes way for any."""
    task = state.task
    has_failed = task.failure is not None and not (task.end or task.cancel)
    return has_failed and (bool(state.queue) or (is_new and task.refused))


def _is_busy(state: State) -> bool:
    task = state.task
    is_open = bool(state.tasks) and not (
        task.end or task.cancel or _is_given_up(state, is_new=True)
    )
    return is_open or bool(state.queue)


async def _start(run: ActiveRun, request: RunRequest) -> Task | None:
    state, store = run.state, run.owner.store
    if request.content is None and not find_queued(state, request):
        raise nothing_to_resume(store, state.run_id)
    if state.tasks and state.task.cancel and not state.task.end:
        return None
    if request.content is None or _is_busy(state):
        await run.owner.release()
        raise _busy(await store.load(state.run_id))
    records = [*_accepted_changes(run), *first_records(state, run.agent.name, request)]
    await run.owner.write(*records, r.TaskStarted(request.content, request.message_id))
    if run.parent is not None:
        # Whoever cancelled the tree just before this run existed could not tell it.
        await run.parent.owner.read_inbox()
        if cancel := run.parent.state.task.cancel:
            await run.owner.decide(msgspec.structs.replace(cancel, task=0))
    return state.task


async def _start_queued(run: ActiveRun, request: RunRequest, last: Task | None) -> Task:
    """Messages are answered in order, so only the oldest can be asked for."""
    is_for_any = request.content is None and request.message_id is None
    if not (last or is_for_any or find_queued(run.state, request) is run.state.queue[0]):
        await run.owner.release()
        raise _busy(await run.owner.store.load(run.state.run_id))
    await run.owner.write(r.TaskStarted(()))
    return run.state.task


async def _resume(run: ActiveRun) -> None:
    try:
        if not run.state.task.cancel and (accepted := _accepted_changes(run)):
            await run.owner.write(*accepted)
    except ConfigurationError as error:
        if run.tree.listener is not None:
            await finish.record_failure(run.owner, error)
        raise


def _busy(run: RunState) -> ConversationBusy:
    task = preview(text_of(run._state.task.content))
    how = f"has not finished {task!r}, and is {run.status}"
    if run.pending:
        first = run.pending[0]
        how += f" on step {first.step_id} ({first.kind}, {first.tool})"
    elif run.queued:
        how = f"has {len(run.queued)} earlier messages to answer"
    way_out = _WAYS_OUT.get(run.status, "Resume it by running it with no task, or cancel it.")
    return ConversationBusy(
        f"Run {run.run_id!r} {how}, so it takes no follow-up yet. {way_out} A Runner would queue "
        "the message instead.",
        run.status,
        run.pending,
    )


def _different_task(
    state: State, content: tuple[Content, ...], request: RunRequest
) -> ConfigurationError:
    return ConfigurationError(
        f"Run {state.run_id!r} has the task {preview(text_of(content))!r}, and was given a "
        f"different one: {preview(text_of(request.content or ()))!r}. To resume it, give no task. "
        "For a new task, use a new run id, or follow_up=True (with a new message_id, if any)."
    )


def _accepted_changes(run: ActiveRun) -> list[r.Record]:
    state, agent = run.state, run.agent
    changes = agent_changes(state, agent)
    if not changes or state.prefix is None:
        return []
    if not run.tree.accept_changes:
        raise ConfigurationError(
            f"Agent {agent.name!r} has changed since run {state.run_id!r} last ran "
            f"({'; '.join(changes)}). Resume it with the agent as it was, or go on with this one "
            "by passing Session(..., accept_changes=True). An upgrade of pydantic can reword a "
            "schema too."
        )
    system = state.prefix.system if agent.instructions else agent.prefix.system
    record = prefix_record(state, prefix_for(state, agent, system)) or r.PrefixSet()
    return [msgspec.structs.replace(record, accepted=tuple(changes))]
