"""Comparing an agent's prefix with the one that its run has journaled."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from synaptum.context.prefix import prefix_changes
from synaptum.engine.spec import AgentSpec
from synaptum.journal.fold import PREFIX_PARTS
from synaptum.journal.records import PrefixSet
from synaptum.journal.state import State
from synaptum.values.requests import Request, ToolDefinition


def agent_changes(state: State, agent: AgentSpec) -> list[str]:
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


def prefix_for(state: State, agent: AgentSpec, system: str | None) -> Request:
    tools = agent.prefix.tools
    # Tools that only come in another order keep the run's, and with it the provider's cache.
    if state.prefix and _same_set(state.prefix.tools, tools):
        tools = state.prefix.tools
    return msgspec.structs.replace(agent.prefix, system=system, tools=tools)


def prefix_record(state: State, prefix: Request) -> PrefixSet | None:
    """The record that makes `prefix` the run's, if it is not already."""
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
