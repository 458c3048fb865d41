"""A stored run, indexed by what a replay will ask of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from synaptum import ApprovalStep, ModelStep, Phase, RunNotFound, ToolResult, ToolStep
from synaptum.stores import Checkpointer
from synaptum.testing.common import Place, record_head


@dataclass
class Recorded:
    """All that is known of one step.

    Attributes:
        attempts: The model calls that have an outcome.
        ran: Whether the tool was started. A call that was refused has a result too.
        decision: The stored record of the decision on its approval.
    """

    attempts: list[ModelStep] = field(default_factory=list)
    result: ToolResult | None = None
    ran: bool = False
    approval: ApprovalStep | None = None
    decision: bytes = b""


class Recording:
    """The steps of a run, and of each other run of its store that the replay turns out to reach."""

    def __init__(self, store: Checkpointer) -> None:
        self.store = store
        self.steps: dict[Place, Recorded] = {}
        self._read: set[str] = set()

    async def at(self, place: Place) -> Recorded:
        await self.read(place.run_id)
        return self.steps.get(place, Recorded())

    async def read(self, run_id: str) -> None:
        if run_id in self._read:
            return
        try:
            run, stored = await self.store.load(run_id), await self.store.read(run_id)
        except RunNotFound:
            return
        found: dict[str, Recorded] = {}
        for step in run.steps:
            recorded = found.setdefault(step.step_id, Recorded())
            if isinstance(step, ModelStep) and step.phase is not Phase.ATTEMPTED:
                recorded.attempts.append(step)
            elif isinstance(step, ToolStep):
                recorded.result = step.result
            elif isinstance(step, ApprovalStep):
                recorded.approval = step
        _annotate(found, [entry.body for entry in stored.entries])
        self._read.add(run_id)
        self.steps |= {Place(run_id, step_id): each for step_id, each in found.items()}


def _annotate(steps: dict[str, Recorded], bodies: list[bytes]) -> None:
    """Add what the journal's records tell and its steps do not."""
    cancelling = False
    for body in bodies:
        kind, number = record_head(body)
        if kind in ("cancel_requested", "task_started"):
            cancelling = kind == "cancel_requested"
        if number is None or (recorded := steps.get(f"{number:06d}-tool")) is None:
            continue
        if kind == "tool_started":
            recorded.ran = True
        elif kind == "approval_decided":
            recorded.decision = body
        elif kind == "tool_finished" and cancelling:
            recorded.result = None  # The cancellation wrote it, and neither a tool nor a policy.
