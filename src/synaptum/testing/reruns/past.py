"""What a recorded task did, in the form that a rerun looks it up in."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from synaptum import (
    ApprovalStep,
    DelegateStep,
    Finish,
    ModelStep,
    RunState,
    ToolCall,
    ToolResult,
    ToolStep,
)
from synaptum.extending import AnyStep, as_returned
from synaptum.stores import Checkpointer


@dataclass(eq=False)
class PastCall:
    """A call that the model or the workflow asked for, whether or not it ran.

    Attributes:
        call: What it asked for, before any approver edited it.
        result: `None` if the recording stops, or was cancelled, before the call's outcome.
        returned: What the tool gave its gateway. For a wait, that is not the result.
    """

    call: ToolCall
    step: ToolStep | DelegateStep | None = None
    approval: ApprovalStep | None = None
    result: ToolResult | None = None
    returned: ToolResult | None = None

    @property
    def ran(self) -> bool:
        return self.step is not None and self.step.attempts > 0

    @property
    def was_rejected(self) -> bool:
        """Whether validation or a policy stopped it, before any tool or person saw it."""
        return self.result is not None and not (self.ran or self.approval)

    @property
    def is_local_delegation(self) -> bool:
        return isinstance(self.step, DelegateStep) and self.step.child_run_id is not None


@dataclass(eq=False)
class PastWork:
    """One agent's part in a task.

    Attributes:
        agent: The sub-agent's name, or `None` for the agent that got the message.
        steering: Each message that was added, with the number of replies that came before it.
        replies: How many whole replies its model gave.
    """

    agent: str | None
    calls: list[PastCall] = field(default_factory=list)
    steering: list[tuple[int, str, str]] = field(default_factory=list)
    replies: int = 0


async def works_of(store: Checkpointer, run: RunState) -> list[list[PastWork]]:
    """For each task, the work of the run's own agent, and then that of every sub-agent."""
    return await _works(store, run, None)


async def _works(store: Checkpointer, run: RunState, agent: str | None) -> list[list[PastWork]]:
    calls = [_calls(run, task.steps) for task in run.tasks]
    records = [json.loads(entry.body) for entry in (await store.read(run.run_id)).entries]
    _annotate({number: call for each in calls for number, call in each.items()}, records)
    found = []
    for task, own in zip(run.tasks, calls, strict=True):
        # A copy of the run up to the task's first step already has what was read before it.
        added = [each for each in task.steering if each.is_read and (each.position or agent)]
        steering = [(_replies(task.steps[: e.position]), e.text, e.by) for e in added]
        works = [PastWork(agent, [own[n] for n in sorted(own)], steering, _replies(task.steps))]
        for step in task.steps:
            if isinstance(step, DelegateStep) and (child := run.children.get(step.step_id)):
                works += [w for each in await _works(store, child, child.agent) for w in each]
        found.append(works)
    return found


def _calls(run: RunState, steps: Sequence[AnyStep]) -> dict[int, PastCall]:
    calls = dict(_asked_for(steps))
    for step in steps:
        if isinstance(step, ApprovalStep):
            calls.setdefault(_number(step), PastCall(step.call)).approval = step
        elif isinstance(step, (ToolStep, DelegateStep)):
            past = calls.setdefault(_number(step), PastCall(step.call))
            past.step, past.result = step, step.result
            past.returned = as_returned(run, step.step_id)
            if past.approval is None or past.approval.edited is None:
                past.call = step.call
    return calls


def _asked_for(steps: Sequence[AnyStep]) -> Iterator[tuple[int, PastCall]]:
    """A call that waits behind another has no step yet, so only its reply shows it."""
    for step in steps:
        if isinstance(step, ModelStep) and step.response and not step.summary:
            for number, call in enumerate(step.response.message.calls, _number(step) + 1):
                name, inner = call.arguments.get("name"), call.arguments.get("arguments")
                if call.name == "call_tool" and isinstance(name, str):  # From a catalogue.
                    text = inner if isinstance(inner, str) else json.dumps(inner)
                    yield number, PastCall(ToolCall.parse(call.id, name, text))
                else:
                    yield number, PastCall(call)


def _annotate(calls: dict[int, PastCall], records: list[dict[str, Any]]) -> None:
    """Add what the journal's records tell and its steps do not."""
    is_cancelling = False
    for record in records:
        kind = record["kind"]
        if kind in ("cancel_requested", "task_started"):
            is_cancelling = kind == "cancel_requested"
        if kind == "tool_finished" and is_cancelling and (past := calls.get(record["step"])):
            past.result = None  # The cancellation may have written it, and not the tool.


def _replies(steps: Sequence[AnyStep]) -> int:
    replies = [s.response for s in steps if isinstance(s, ModelStep) and not s.summary]
    return sum(reply is not None and reply.finish is not Finish.CANCELLED for reply in replies)


def _number(step: AnyStep) -> int:
    return int(step.step_id.partition("-")[0])
