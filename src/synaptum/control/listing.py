"""Looking over a whole store. Only the runs that have not ended are read in full."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from synaptum.agent import Agent
from synaptum.engine.prefix import agent_changes
from synaptum.engine.spec import AgentSpec
from synaptum.journal.codec import decode
from synaptum.journal.records import RunStarted
from synaptum.journal.run_state import RunState
from synaptum.journal.tree import root_id
from synaptum.stores.base import CLOSED, OPEN, YIELD_EVERY, Checkpointer, Head
from synaptum.values.errors import JournalError, RunNotFound
from synaptum.values.pending import Pending
from synaptum.values.steps import Status

_log = logging.getLogger("synaptum")


@dataclass(frozen=True)
class RunSummary:
    """A line of a listing. `store.load(run_id)` has the rest."""

    run_id: str
    agent: str
    status: Status
    updated_at: datetime


async def runs(store: Checkpointer, *, status: Status | None = None) -> list[RunSummary]:
    """The store's runs, oldest first: all of them, or those with one status."""
    # A store knows how a run stood at its last write. A crash or a decision may have come since.
    candidates = {*OPEN, Status.FAILED, *(CLOSED if status is None else [status])}
    found = []
    for count, head in enumerate(await _roots(store, candidates), 1):
        if count % YIELD_EVERY == 0:
            await asyncio.sleep(0)
        now = await _status(store, head)
        if status in (None, now):
            updated_at = datetime.fromtimestamp(head.updated_at, UTC)
            found.append(RunSummary(head.run_id, _agent(head), now, updated_at))
    return found


async def pending(store: Checkpointer) -> list[Pending]:
    """Every approval, wait and unknown effect that has no answer yet, oldest first."""
    found: list[Pending] = []
    for head in await _roots(store, OPEN):
        if run := await _load(store, head):
            found += run.pending
    return sorted(found, key=lambda each: each.since)


async def unresumable(agent: Agent[Any], store: Checkpointer) -> dict[str, list[str]]:
    """The agent's runs that would need `accept_changes` to go on, and what changed for each.

    That includes conversations at rest, which a follow-up may continue. Call it before a deploy.
    An agent that names no model is not checked for a change of model.
    """
    wanted, found = agent._as_spec(), {}
    for head in await _roots(store, (*OPEN, Status.FAILED, *CLOSED)):
        run = await _load(store, head) if _agent(head) == agent.name else None
        if run and (changes := _changes(run, wanted)):
            found[run.run_id] = changes
    return found


def _changes(run: RunState, agent: AgentSpec) -> list[str]:
    changes = agent_changes(run._state, agent)
    for call in run._state.calls:
        child, make = run.children.get(call.id), agent.delegates.get(call.call.name)
        if child and make and child.status not in CLOSED:
            changes += [f"{child.agent}: {change}" for change in _changes(child, make())]
    return changes


async def _roots(store: Checkpointer, statuses: Collection[Status]) -> list[Head]:
    """A sub-agent's run is part of its parent's."""
    return [head for head in await store.heads(statuses) if root_id(head.run_id) == head.run_id]


async def _status(store: Checkpointer, head: Head) -> Status:
    if head.status in CLOSED:
        return head.status
    if head.owned:
        return Status.RUNNING
    if head.status is Status.FAILED and not head.unread:
        return head.status
    run = await _load(store, head)
    return run.status if run else Status.FAILED


async def _load(store: Checkpointer, head: Head) -> RunState | None:
    """One damaged run must not hide the others."""
    try:
        return await store.load(head.run_id)
    except RunNotFound:
        return None
    except JournalError as error:
        if error.transient:
            raise
        _log.warning("%s", error)
        return None


def _agent(head: Head) -> str:
    try:
        first = decode(head.first)
    except JournalError:
        return "?"
    return first.agent if isinstance(first, RunStarted) else "?"
