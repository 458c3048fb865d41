"""A stored run, indexed by what a replay will ask of it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from synaptum import (
    ApprovalStep,
    DelegateStep,
    FinalStep,
    ModelStep,
    Phase,
    RunState,
    ToolResult,
    ToolStep,
)
from synaptum.extending import Steering, as_returned
from synaptum.stores import Checkpointer
from synaptum.testing.common import Place, family

_DROPPED = "the workflow no longer needed it"


@dataclass
class Recorded:
    """All that is known of one step.

    Attributes:
        attempts: The model calls that have an outcome.
        ran: Whether the call was started. One that was refused has a result too.
        is_child: Whether a local sub-agent did the work, in steps of its own.
        decision: The stored record of the decision on its approval.
        returned: What the tool gave the gateway. For a wait, that is not the result.
        answer: The stored record of the answer to its wait, or of the deadline.
        steering: The messages that the model read just before each attempt, by its index.
        chosen: The call as a workflow's code made it, before any edit.
        ended: Where its result stands in the journal.
        is_dropped: Whether it was closed because its workflow had stopped waiting for it.
        output: The task's answer, if this is its last step.
    """

    attempts: list[ModelStep] = field(default_factory=list)
    result: ToolResult | None = None
    ran: bool = False
    is_child: bool = False
    approval: ApprovalStep | None = None
    decision: bytes = b""
    returned: ToolResult | None = None
    answer: dict[str, Any] | None = None
    steering: dict[int, list[Steering]] = field(default_factory=dict)
    chosen: dict[str, Any] | None = None
    ended: int | None = None
    is_dropped: bool = False
    output: str | None = None


Recording = dict[Place, Recorded]


async def read(store: Checkpointer, root: RunState) -> list[Recording]:
    """For each task of a run, its steps and those of the sub-agents that it started."""
    steps: Recording = {}
    for run in family(root):
        steps |= _of_run(run, [entry.body for entry in (await store.read(run.run_id)).entries])
    recordings = []
    for task in root.tasks:
        own = {Place(root.run_id, step.step_id) for step in task.steps}
        children = [root.children[id] for _, id in own if id in root.children]
        below = {run.run_id for child in children for run in family(child)}
        recordings.append({p: each for p, each in steps.items() if p in own or p.run_id in below})
    return recordings


def _of_run(run: RunState, bodies: list[bytes]) -> Recording:
    found: Recording = {}
    for task in run.tasks:
        unread: list[Steering] = []
        for step in task.in_order():
            if isinstance(step, Steering):
                unread += [step] * step.is_read
                continue
            recorded = found.setdefault(Place(run.run_id, step.step_id), Recorded())
            if isinstance(step, ModelStep) and step.phase is not Phase.ATTEMPTED:
                recorded.steering[len(recorded.attempts)], unread = unread, []
                recorded.attempts.append(step)
            elif isinstance(step, (ToolStep, DelegateStep)):
                recorded.result, recorded.ran = step.result, step.attempts > 0
                recorded.returned = as_returned(run, step.step_id)
                recorded.is_child = isinstance(step, DelegateStep) and step.child_run_id is not None
            elif isinstance(step, ApprovalStep):
                recorded.approval = step
            elif isinstance(step, FinalStep):
                recorded.output = step.output
    _annotate({place.number: each for place, each in found.items() if each.output is None}, bodies)
    return found


def _annotate(steps: dict[int, Recorded], bodies: list[bytes]) -> None:
    """Add what the journal's records tell and its steps do not."""
    cancelling, tasks = False, 0
    for position, body in enumerate(bodies):
        record = json.loads(body)
        kind = record["kind"]
        if kind == "task_started":
            cancelling, tasks = False, tasks + 1
        elif kind == "cancel_requested" and record["task"] == tasks - 1:
            cancelling = True
        if (recorded := steps.get(record.get("step"))) is None:
            continue
        if kind == "approval_decided":
            recorded.decision = body
        elif kind in ("answered", "answer_refused"):
            recorded.answer = record if kind == "answered" else None
        elif kind == "call_chosen":
            recorded.chosen = record["call"]
        elif kind == "tool_finished" and cancelling:
            # The cancellation wrote it, and neither a tool nor a policy.
            recorded.result = recorded.returned = None
        elif kind == "tool_finished" and (result := recorded.result):
            recorded.ended = position
            recorded.is_dropped = result.is_error and _DROPPED in result.text.lower()[:50]
