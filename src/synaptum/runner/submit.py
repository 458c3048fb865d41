"""Putting a task in the store, for whichever runner gets to it."""

from __future__ import annotations

import asyncio
import secrets
import time
from contextlib import suppress

from synaptum.engine import admission
from synaptum.engine.cache import borrowed
from synaptum.engine.owner import Owner
from synaptum.engine.spec import RunRequest
from synaptum.journal import records as r
from synaptum.journal.codec import decode, encode
from synaptum.journal.state import State
from synaptum.stores.base import Checkpointer
from synaptum.values.errors import ConfigurationError, RunBusy, RunNotFound


async def record(
    store: Checkpointer, agent: str, request: RunRequest, *, keep: bool
) -> Owner | bool:
    """Return once the task is on disk, and say whether the run has work to do.

    With `keep`, a run that has work and no other owner stays claimed, and its owner is returned.
    """
    started, pause = time.monotonic(), 0.005
    while True:
        try:
            owner = await Owner.take(store, request.run_id)
        except RunBusy:
            with suppress(RunNotFound):  # Its first task is being written elsewhere.
                if await _post(store, agent, request):
                    return True
            if time.monotonic() - started > store.patience:
                raise
            await asyncio.sleep(pause := min(2 * pause, 0.2))
            continue
        try:
            has_work = await _write(owner, agent, request, keep)
        except BaseException as error:
            await owner.leave(error)
            raise
        if has_work and keep:
            return owner
        await owner.leave(None)
        return has_work


async def _write(owner: Owner, agent: str, request: RunRequest, keep: bool) -> bool:
    state = await owner.load(agent)
    records = _records(owner.store, state, agent, request)
    has_work = bool(records or state.queue) or state.task.end is None
    if has_work and keep:
        await owner.write(*records)
    elif has_work or state.length > owner.opened_at:
        await owner.hold(*records)
        while not await owner.rest(until=0.0):
            pass
    return has_work


def _records(store: Checkpointer, state: State, agent: str, request: RunRequest) -> list[r.Record]:
    """What a request adds to a run. Repeating one adds nothing, but has a failed task retried."""
    if state.tasks and state.agent != agent:
        raise ConfigurationError(
            f"Run {state.run_id!r} belongs to the agent {state.agent!r}, not to {agent!r}. "
            "Name that agent, or use another run id."
        )
    if task := admission.find_task(state, request):
        return [r.Resubmitted()] if task.failure is not None and not task.cancel else []
    if admission.find_queued(state, request):
        return []
    if request.content is None:
        raise admission.nothing_to_resume(store, state.run_id)
    if state.queue or (state.tasks and state.task.end is None):
        return [_queued(request)]
    first = admission.first_records(state, agent, request)
    return [*first, r.TaskStarted(request.content, request.message_id)]


async def _post(store: Checkpointer, agent: str, request: RunRequest) -> bool:
    """Leave the message for the run's owner. False if the run has just been released."""
    async with borrowed(store, request.run_id) as (state, _):
        records, rewinds = _records(store, state, agent, request), state.rewinds
    if not records:
        return True
    if isinstance(records[0], r.Resubmitted):
        return False
    message = _queued(request, store.clock.time())
    first = await store.post(
        request.run_id, f"message/{rewinds}/{message.message_id}", encode(message)
    )
    if first is not None and getattr(decode(first), "content", None) != message.content:
        raise ConfigurationError(
            f"Run {request.run_id!r} has another message with the id {request.message_id!r}. "
            "Give this one a new message_id."
        )
    return first is not None


def _queued(request: RunRequest, at: float = 0.0) -> r.MessageQueued:
    """It needs an id, by which a follower can wait for it."""
    message_id = request.message_id or f"message-{secrets.token_hex(8)}"
    return r.MessageQueued(request.content or (), message_id, at=at)
