"""From a run's state to the steps and questions that users see."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from synaptum.journal.records import ApprovalRequested, TaskFinished
from synaptum.journal.state import Attempt, Call, State, Task, Turn
from synaptum.journal.tree import child_id
from synaptum.values.messages import ToolCall
from synaptum.values.pending import Pending
from synaptum.values.steps import (
    AnyStep,
    ApprovalStep,
    DelegateStep,
    FinalStep,
    ModelStep,
    Phase,
    Status,
    ToolStep,
)
from synaptum.values.usage import Usage

PROCESS_STOPPED = "the process stopped while the tool was running"
_UNMEASURED = Usage()


def moment(at: float | None) -> datetime | None:
    return datetime.fromtimestamp(at, UTC) if at else None


def model_step(run_id: str, turn: Turn, attempt: Attempt, replayed: bool = False) -> ModelStep:
    response = turn.response if turn.attempts and attempt is turn.attempts[-1] else None
    failed = Phase.ATTEMPTED if attempt.error is None else Phase.FAILED
    return ModelStep(
        run_id=run_id,
        step_id=turn.id,
        phase=Phase.COMPLETED if response else failed,
        replayed=replayed,
        at=moment(turn.at if response else attempt.at),
        response=response,
        usage=response.usage if response else _UNMEASURED,
        error=attempt.error,
        summary=turn.summary is not None,
        _request=attempt.request,
    )


def call_step(
    run_id: str, call: Call, phase: Phase, replayed: bool = False
) -> ToolStep | DelegateStep:
    step = (DelegateStep if call.is_delegation else ToolStep)(
        run_id=run_id,
        step_id=call.id,
        phase=phase,
        replayed=replayed,
        at=moment(call.at),
        call=call.call,
        result=call.result,
        seen=call.seen,
        attempts=call.attempts,
        error=call.lost or (PROCESS_STOPPED if phase is Phase.WAITING else None),
        raised=call.raised,
        settled_by=call.settlement.by if call.settlement else None,
    )
    if isinstance(step, ToolStep):
        return step
    has_child = call.kind == "child" and (call.attempts or phase is Phase.ATTEMPTED)
    return msgspec.structs.replace(
        step,
        child_run_id=child_id(run_id, call.id) if has_child else None,
        remote_task_id=call.remote_task,
        output=call.result.text if call.result and not call.result.is_error else None,
        usage=call.usage or _UNMEASURED,
    )


def approval_step(
    run_id: str, call: Call, request: ApprovalRequested, replayed: bool = False
) -> ApprovalStep:
    decision = call.decision
    return ApprovalStep(
        run_id=run_id,
        step_id=call.id,
        phase=Phase.WAITING if call.awaits_approval else Phase.COMPLETED,
        replayed=replayed,
        at=moment((decision or request).at),
        call=_with_defaults(call),
        reason=request.reason,
        expires_at=moment(request.expires_at),
        approved=decision.approved if decision else None,
        by=decision.by if decision else None,
        comment=decision.reason if decision else None,
    )


def final_step(run_id: str, task: Task, output: Any, replayed: bool = False) -> FinalStep[Any]:
    return FinalStep(
        run_id=run_id,
        step_id=f"{task.steps[-1].number + 1:06d}-final",
        phase=Phase.COMPLETED,
        replayed=replayed,
        at=moment(task.end.at if task.end else None),
        output=output,
        usage=task.usage,
    )


def answer(task: Task) -> str | None:
    """The text of a finished task's answer."""
    if isinstance(task.end, TaskFinished) and task.turn and task.turn.response:
        return task.turn.response.message.text
    return None


def timeline(run_id: str, task: Task, owned: bool) -> Iterator[AnyStep]:
    """All that the journal knows of a task, failed and unfinished attempts included."""
    for step in task.steps:
        if isinstance(step, Turn):
            yield from (model_step(run_id, step, attempt, True) for attempt in step.attempts)
            continue
        if step.request:
            yield approval_step(run_id, step, step.request, True)
        if step.result:
            yield call_step(run_id, step, Phase.COMPLETED, True)
        elif step.attempts:
            phase = Phase.WAITING if _is_uncertain(step, owned) else Phase.ATTEMPTED
            yield call_step(run_id, step, phase, True)
    if (text := answer(task)) is not None:
        yield final_step(run_id, task, text, True)


def pending(
    state: State, owned: bool, now: float, below: Sequence[Pending] = ()
) -> tuple[Pending, ...]:
    """What waits for a person, `below` being what the open children wait for.

    A cancelled task needs no approval, but its effects still count.
    """
    found = list(below)
    for call in state.calls:
        if _is_uncertain(call, owned):
            found.append(_pending(state, call, None))
        elif call.awaits_approval and not has_expired(call, now):
            found.append(_pending(state, call, call.request))
    return tuple(each for each in found if each.kind == "effect" or not state.task.cancel)


def has_expired(call: Call, now: float) -> bool:
    deadline = call.request.expires_at if call.request else None
    return call.awaits_approval and deadline is not None and now > deadline


def status(state: State, owned: bool, asked: Sequence[Pending]) -> Status:
    task = state.task
    if task.end is not None:
        return Status.FINISHED if isinstance(task.end, TaskFinished) else Status.CANCELLED
    if owned:
        return Status.RUNNING
    if any(each.kind == "effect" for each in asked):
        return Status.UNCERTAIN
    if task.cancel:
        return Status.CANCELLED
    if task.failure is not None:
        return Status.FAILED
    return Status.WAITING if asked else Status.RESUMABLE


def _is_uncertain(call: Call, owned: bool) -> bool:
    return call.unknown and (not owned or call.lost is not None)


def _with_defaults(call: Call) -> ToolCall:
    if not (call.request and call.request.defaults):
        return call.call
    return msgspec.structs.replace(call.call, arguments=call.call.arguments | call.request.defaults)


def _pending(state: State, call: Call, request: ApprovalRequested | None) -> Pending:
    return Pending(
        kind="approval" if request else "effect",
        run_id=state.run_id,
        step_id=call.id,
        tool=call.call.name,
        arguments=_with_defaults(call).arguments,
        reason=request.reason if request else call.lost or PROCESS_STOPPED,
        since=datetime.fromtimestamp(request.at if request else call.at, UTC),
        expires_at=moment(request.expires_at) if request else None,
        attempt=call.attempts,
        idempotency_key=state.key(call.id),
    )
