"""Looking over a whole store. Only the runs that have not ended are read in full."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from synaptum.agent import Agent
from synaptum.control.summaries import load_or_skip
from synaptum.engine.prefix import agent_changes
from synaptum.engine.spec import AgentSpec
from synaptum.journal.codec import decode
from synaptum.journal.records import RunStarted
from synaptum.journal.run_state import RunState
from synaptum.journal.tree import root_id
from synaptum.stores.base import CLOSED, OPEN, Checkpointer
from synaptum.stores.search import Head
from synaptum.values.errors import JournalError
from synaptum.values.pending import Pending
from synaptum.values.steps import Status


async def pending(store: Checkpointer) -> list[Pending]:
    """Every approval, wait and unknown effect that has no answer yet, oldest first.

    Args:
        store: Where the runs are kept.
    """
    found: list[Pending] = []
    for head in await _roots(store, OPEN):
        if run := await load_or_skip(store, head.run_id):
            found += run.pending
    return sorted(found, key=lambda each: each.since)


async def unresumable(agent: Agent[Any], store: Checkpointer) -> dict[str, list[str]]:
    """The agent's runs that would need `accept_changes` to go on, and what changed for each.

    That includes conversations at rest, which a follow-up may continue. Call it before a deploy.
    An agent that names no model is not checked for a change of model.

    Args:
        agent: The agent as you are about to deploy it. Its runs are found by its name.
        store: Where the runs are kept.
    """
    wanted, found = agent._as_spec(), {}
    for head in await _roots(store, (*OPEN, Status.FAILED, *CLOSED)):
        run = await load_or_skip(store, head.run_id) if _agent(head) == agent.name else None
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


def _agent(head: Head) -> str:
    try:
        first = decode(head.first)
    except JournalError:
        return "?"
    return first.agent if isinstance(first, RunStarted) else "?"
