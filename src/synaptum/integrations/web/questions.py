"""What a run asks of people: finding a question, who decided it, and its form in AG-UI."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ag_ui.core import Interrupt, ResumeEntry
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException

from synaptum import (
    ApprovalStep,
    DecisionError,
    DelegateStep,
    Pending,
    RunState,
    ToolStep,
    control,
)
from synaptum.extending import preview
from synaptum.integrations.web.bodies import faults
from synaptum.integrations.web.callers import Caller, may_decide
from synaptum.integrations.web.transcript import call_id
from synaptum.stores import Checkpointer

_VERBS = {"approval": "approve or refuse", "wait": "answer", "effect": "settle"}


@dataclass(frozen=True)
class Question:
    """An approval, a wait or an unknown effect, whether it is still open or not."""

    root: RunState
    kind: str
    step: ApprovalStep | ToolStep | DelegateStep

    @classmethod
    def find(cls, root: RunState, kind: str, run_id: str, step_id: str) -> Question | None:
        steps = [
            step
            for run in tree(root)
            if run.run_id == run_id
            for step in run.steps
            if step.step_id == step_id and isinstance(step, ApprovalStep | ToolStep | DelegateStep)
        ]
        # A call's approval comes before the call itself.
        return cls(root, kind, steps[0 if kind == "approval" else -1]) if steps else None

    @property
    def is_open(self) -> bool:
        mine = self.kind, self.step.run_id, self.step.step_id
        return any((each.kind, each.run_id, each.step_id) == mine for each in self.root.pending)

    def require_right(self, caller: Caller) -> None:
        if not may_decide(caller, self.root, self.kind, self.step.call.name):
            raise HTTPException(
                403, f"You may not {_VERBS[self.kind]} {self.step.call.name} in your own thread."
            )

    def outcome(self) -> dict[str, str | None]:
        """`closed` means that it expired or was cancelled before anyone decided."""
        step, verb, by = self.step, "closed", None
        if isinstance(step, ApprovalStep):
            verb, by = "approved" if step.approved else "refused", step.by
        elif self.kind == "effect":
            verb, by = "settled", step.settled_by
        elif isinstance(step, ToolStep):
            verb, by = "answered", step.answered_by
        if self.is_open:
            return {"outcome": "open", "by": None}
        return {"outcome": verb if by else "closed", "by": by}


def tree(run: RunState) -> Iterator[RunState]:
    yield run
    for child in run.children.values():
        yield from tree(child)


def interrupts(caller: Caller, run: RunState) -> list[Interrupt]:
    """What the run waits for that this caller can give. An effect is settled in the console."""
    return [
        _interrupt(each, run)
        for each in run.pending
        if each.kind != "effect" and may_decide(caller, run, each.kind, each.tool)
    ]


def _interrupt(pending: Pending, root: RunState) -> Interrupt:
    is_approval = pending.kind == "approval"
    # A sub-agent's calls are not in the thread, so its questions belong to the delegation.
    outermost = f"{pending.run_id}/{pending.step_id}".removeprefix(f"{root.run_id}/")
    return Interrupt(
        id=f"{pending.kind}:{pending.run_id}/{pending.step_id}",
        reason="tool_call" if is_approval else "input_required",
        message=pending.reason,
        tool_call_id=call_id(root.run_id, outermost),
        response_schema=_approval_schema(pending.schema) if is_approval else pending.schema,
        expires_at=pending.expires_at.isoformat() if pending.expires_at else None,
        metadata={"synaptum": {"tool": pending.tool, "arguments": pending.arguments}},
    )


def _approval_schema(arguments: dict[str, Any] | None) -> dict[str, Any]:
    edited = {"type": "object", **(arguments or {})}
    # References are relative to the outermost schema.
    definitions = {"$defs": edited.pop("$defs")} if "$defs" in edited else {}
    fields = {"approved": {"type": "boolean"}, "reason": {"type": "string"}, "editedArgs": edited}
    return {"type": "object", "properties": fields, "required": ["approved"], **definitions}


class _Verdict(BaseModel):
    """Strict, so that "false" approves nothing and a misspelt edit is not approved unedited."""

    model_config = ConfigDict(strict=True, extra="forbid")

    approved: bool
    reason: str | None = None
    edited: dict[str, Any] | None = Field(None, alias="editedArgs")


def resumed(
    caller: Caller, run: RunState, entries: Sequence[ResumeEntry]
) -> list[tuple[Question, ResumeEntry]]:
    """Each entry with its question. All are checked here, before any is acted on."""
    if len(entries) > 1000:
        raise HTTPException(400, "resume has more than 1,000 entries. Send one for each interrupt.")
    found = []
    for entry in entries:
        kind, _, place = entry.interrupt_id.partition(":")
        run_id, _, step_id = place.rpartition("/")
        question = Question.find(run, kind, run_id, step_id)
        if question is None or kind not in ("approval", "wait"):
            raise DecisionError(f"This thread has no interrupt {preview(entry.interrupt_id)!r}.")
        question.require_right(caller)
        if entry.status == "resolved" or question.is_open:
            found.append((question, entry))
    return found


async def decide(store: Checkpointer, by: str, question: Question, entry: ResumeEntry) -> None:
    place = store, question.step.run_id, question.step.step_id
    if question.kind == "wait" and entry.status == "resolved":
        await control.answer(*place, entry.payload, by=by)
    elif question.kind == "wait":  # No value of the wait's type means "I would rather not say".
        await control.cancel(store, question.root.run_id, by=by, reason="It was not answered.")
    elif entry.status == "cancelled":
        await control.deny(*place, by=by, reason="The request was dismissed.")
    elif (verdict := _verdict(entry.payload)).approved:
        await control.approve(*place, by=by, reason=verdict.reason, arguments=verdict.edited)
    else:
        await control.deny(*place, by=by, reason=verdict.reason or "No reason was given.")


def _verdict(payload: object) -> _Verdict:
    try:
        return _Verdict.model_validate(payload if isinstance(payload, dict) else {})
    except ValidationError as error:
        raise DecisionError(
            f'An approval is answered with {{"approved": true}} or false: {faults(error)}.'
        ) from None
