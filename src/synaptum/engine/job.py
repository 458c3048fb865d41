"""What the engine is given to work with."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from synaptum.engine.owner import Owner
from synaptum.gateways.base import Gateway
from synaptum.journal.state import Call, State
from synaptum.tools.context import ToolContext
from synaptum.tools.tool import AnyTool
from synaptum.values.deltas import Delta
from synaptum.values.limits import Limits
from synaptum.values.messages import Content
from synaptum.values.requests import Request
from synaptum.values.steps import AnyStep
from synaptum.values.verdicts import Policy

Event = AnyStep | Delta


class OutputType(Protocol):
    def parse(self, text: str) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """An agent, as the engine sees it.

    Attributes:
        prefix: The request's prefix. Its `system` is left out when that is `dynamic`.
        system: Computes the instructions from the session's `deps`.
    """

    name: str
    prefix: Request
    dynamic: bool
    system: Callable[[Any], Awaitable[str | None]]
    tools: Mapping[str, AnyTool]
    output: OutputType | None
    policies: Sequence[Policy]
    limits: Limits


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a caller asked for. With no `content`, it is to resume."""

    content: tuple[Content, ...] | None
    follow_up: bool = False
    message_id: str | None = None
    accept_changes: bool = False
    streaming: bool = False


@dataclass(kw_only=True)
class Job:
    """One stretch of work on a run, from a claim to its release.

    Attributes:
        cleared: The calls that passed the gate, by step number, with their arguments' values.
            This is not journaled, so a resumed run asks its current policy again.
        shown: The step numbers of the approval requests that have been yielded.
    """

    agent: Blueprint
    owner: Owner
    gateway: Gateway
    deps: Any
    streaming: bool
    cleared: dict[int, dict[str, Any]] = field(default_factory=dict)
    shown: set[int] = field(default_factory=set)

    @property
    def state(self) -> State:
        return self.owner.state

    def context(self, call: Call, values: dict[str, Any]) -> ToolContext:
        return ToolContext(
            run_id=self.state.run_id,
            step_id=call.id,
            idempotency_key=self.state.key(call.id),
            deps=self.deps,
            _bound=(self.agent.tools[call.call.name], values),
        )
