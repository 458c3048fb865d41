"""A stored run, indexed by what a replay will ask of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from synaptum import ApprovalStep, DelegateStep, ModelStep, Phase, RunState, ToolResult, ToolStep
from synaptum.stores import Checkpointer
from synaptum.testing.common import Place, family, record_head


@dataclass
class Recorded:
    """All that is known of one step.

    Attributes:
        attempts: The model calls that have an outcome.
        ran: Whether the call was started. One that was refused has a result too.
        is_child: Whether a local sub-agent did the work, in steps of its own.
        decision: The stored record of the decision on its approval.
    """

    attempts: list[ModelStep] = field(default_factory=list)
    result: ToolResult | None = None
    ran: bool = False
    is_child: bool = False
    approval: ApprovalStep | None = None
    decision: bytes = b""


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
    found: dict[str, Recorded] = {}
    for step in run.steps:
        recorded = found.setdefault(step.step_id, Recorded())
        if isinstance(step, ModelStep) and step.phase is not Phase.ATTEMPTED:
            recorded.attempts.append(step)
        elif isinstance(step, (ToolStep, DelegateStep)):
            recorded.result, recorded.ran = step.result, step.attempts > 0
            recorded.is_child = isinstance(step, DelegateStep) and step.child_run_id is not None
        elif isinstance(step, ApprovalStep):
            recorded.approval = step
    _annotate({int(id.partition("-")[0]): each for id, each in found.items()}, bodies)
    return {Place(run.run_id, step_id): each for step_id, each in found.items()}


def _annotate(steps: dict[int, Recorded], bodies: list[bytes]) -> None:
    """Add what the journal's records tell and its steps do not."""
    cancelling = False
    for body in bodies:
        kind, number = record_head(body)
        if kind in ("cancel_requested", "task_started"):
            cancelling = kind == "cancel_requested"
        if number is None or (recorded := steps.get(number)) is None:
            continue
        if kind == "approval_decided":
            recorded.decision = body
        elif kind == "tool_finished" and cancelling:
            recorded.result = None  # The cancellation wrote it, and neither a tool nor a policy.
