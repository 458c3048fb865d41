"""What the engine is given to work with."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from synaptum.context.compaction import Compaction
from synaptum.engine.owner import Owner
from synaptum.gateways.base import Gateway
from synaptum.journal.records import RemoteStarted
from synaptum.journal.state import Call, State
from synaptum.stores.base import Checkpointer
from synaptum.tools.context import ToolContext
from synaptum.tools.delegates import RemoteAgent
from synaptum.tools.tool import AnyTool
from synaptum.values.deltas import Delta
from synaptum.values.limits import Limits
from synaptum.values.messages import Content
from synaptum.values.requests import Request
from synaptum.values.steps import AnyStep
from synaptum.values.verdicts import Budget, Policy, Rule

Event = AnyStep | Delta


class OutputType(Protocol):
    def parse(self, text: str) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """An agent, as the engine sees it.

    Attributes:
        instructions: Computes the system prompt from `deps`, if `prefix.system` does not hold it.
        tools: All that a model may call by name: built-in tools, delegates and the catalogue too.
        built_in: The names of the tools that only read the run itself, and so need no policy.
        overlapping: The names of the tools and delegates that may run side by side.
        delegates: Makes each local delegate's blueprint, late, since they may form a cycle.
    """

    name: str
    prefix: Request = field(default_factory=Request)
    instructions: Callable[[Any], Awaitable[str | None]] | None = None
    tools: Mapping[str, AnyTool] = field(default_factory=dict)
    built_in: frozenset[str] = frozenset()
    overlapping: frozenset[str] = frozenset()
    delegates: Mapping[str, Callable[[], Blueprint]] = field(default_factory=dict)
    remotes: Mapping[str, RemoteAgent] = field(default_factory=dict)
    output: OutputType | None = None
    policies: Sequence[Policy] = ()
    limits: Limits = field(default_factory=Limits)
    compaction: Compaction | None = None
    recall: bool = False


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a caller asked for. With no `content`, it is to resume. A parent sets the `nonce`."""

    run_id: str
    content: tuple[Content, ...] | None
    follow_up: bool = False
    message_id: str | None = None
    nonce: str | None = None


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What all the runs of a tree have in common.

    Attributes:
        drive: The loop, which runs children too.
        states: The states of the tree's runs that have been opened or loaded, by id.
        costs: For each money budget and run, how many bills have been priced, and their sum.
    """

    store: Checkpointer
    gateway: Gateway
    deps: Any
    streaming: bool
    accept_changes: bool
    drive: Callable[[Blueprint, Order, Shared, Job | None], AsyncGenerator[Event]]
    states: dict[str, State] = field(default_factory=dict)
    costs: dict[tuple[int, str], tuple[int, Any]] = field(default_factory=dict)


@dataclass(kw_only=True)
class Job:
    """One stretch of work on a run, from a claim to its release.

    Attributes:
        cleared: The calls that passed the gate, by step number, with their arguments' values.
            This is not journaled, so a resumed run asks its current policy again.
        shown: The step numbers of the approval requests that have been yielded.
        following_up: Whether a new task is to start once the current one is wound up.
        failures: How many times in a row the model that is being tried has failed.
        fallback: That model's name, if it is the gateway's fallback.
        rules: The ancestors' and then the agent's own, each with the job that it belongs to.
        budgets: Likewise.
    """

    agent: Blueprint
    owner: Owner
    state: State
    shared: Shared
    parent: Job | None
    gateway: Gateway
    cleared: dict[int, dict[str, Any]] = field(default_factory=dict)
    shown: set[int] = field(default_factory=set)
    following_up: bool = False
    failures: int = 0
    fallback: str | None = None
    has_asked: bool = False
    has_loaded_children: bool = False
    rules: list[tuple[Job, Rule]] = field(init=False)
    budgets: list[tuple[Job, Budget]] = field(init=False)

    def __post_init__(self) -> None:
        own, parent = self.agent.policies, self.parent
        self.rules = [*(parent.rules if parent else ())]
        self.rules += [(self, each) for each in own if not isinstance(each, Budget)]
        self.budgets = [*(parent.budgets if parent else ())]
        self.budgets += [(self, each) for each in own if isinstance(each, Budget)]

    def lineage(self) -> Iterator[Job]:
        """This job, then its parent's, up to the root's."""
        job: Job | None = self
        while job is not None:
            yield job
            job = job.parent

    def context(self, call: Call, values: dict[str, Any]) -> ToolContext:
        return ToolContext(
            run_id=self.state.run_id,
            step_id=call.id,
            idempotency_key=self.state.key(call.id),
            deps=self.shared.deps,
            _bound=(self.agent.tools[call.call.name], values),
            _job=self,
        )

    # The rest is for built-in tools, which reach it through their context.

    @cached_property
    def writing(self) -> asyncio.Lock:
        """Held for a write while other calls, which may write too, are in flight."""
        return asyncio.Lock()

    def call(self, step_id: str) -> Call | None:
        return self.state.find_call(step_id)

    async def remember_remote_task(self, call: Call, task_id: str) -> None:
        async with self.writing:
            await self.owner.write(RemoteStarted(call.number, task_id))

    async def is_cancelled(self) -> bool:
        async with self.writing:
            await self.owner.write_unless_news()
        return self.state.task.cancel is not None
