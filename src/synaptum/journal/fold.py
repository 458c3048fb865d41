"""Every transition of a run.

The rules: no I/O, no clock and no configuration, so the same records always give the same state.
The state is changed in place, because a copy per record would make a run quadratic. A decision
that no longer answers anything is ignored, since its author could not know; any other record that
does not fit is damage.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from synaptum.context.cap import apply_cut
from synaptum.context.size import message_chars, prefix_chars, tokens
from synaptum.journal import records as r
from synaptum.journal.codec import damaged
from synaptum.journal.state import Attempt, Call, State, Task, Turn
from synaptum.values.messages import Message, Role, Text, ToolCall, ToolResult
from synaptum.values.requests import Finish, Request, Response

PREFIX_PARTS = ("model", "system", "tools", "output", "sampling")


class _Misfit(Exception):
    """A record cannot follow the ones before it."""


def fold(run_id: str, records: Iterable[r.Record]) -> State:
    state = State(run_id)
    for record in records:
        apply(state, record)
    return state


def apply(state: State, record: r.Record) -> None:
    try:
        _TRANSITIONS[type(record)](state, record)
    except (_Misfit, IndexError) as error:
        how = f"record {state.length} ({type(record).__name__}) cannot follow the ones before it"
        raise damaged(state.run_id, how) from error
    state.length += 1
    state.updated_at = record.at
    if state.tasks and not isinstance(record, (r.TaskFailed, r.CancelRequested)):
        state.task.failure = None


def is_cut(call: ToolCall, response: Response) -> bool:
    """Whether a call was cut short. Some servers close its braces, and some hide the cut."""
    if response.finish is Finish.LENGTH and call is response.message.calls[-1]:
        return True
    raw = (call.malformed or "").strip()
    return raw.startswith("{") and not raw.endswith("}")


def _run_started(state: State, record: r.RunStarted) -> None:
    _require(state.length == 0)
    state.agent, state.nonce, state.forked_from = record.agent, record.nonce, record.forked_from


def _task_started(state: State, record: r.TaskStarted) -> None:
    _require(state.length > 0 and not (state.tasks and state.task.end is None))
    state.tasks.append(Task(record.content, record.message_id, record.at))
    state.history.add(Message(Role.USER, record.content))


def _prefix_set(state: State, record: r.PrefixSet) -> None:
    parts = {part: getattr(record, part) for part in PREFIX_PARTS}
    changed = {part: value for part, value in parts.items() if value is not msgspec.UNSET}
    state.prefix = msgspec.structs.replace(state.prefix or Request(), **changed)


def _model_started(state: State, record: r.ModelStarted) -> None:
    task, prefix = state.task, state.prefix
    if prefix is None or state.calls:
        raise _Misfit
    if task.turn is None or task.turn.response is not None:
        task.turn = Turn(state.next_step)
        task.steps.append(task.turn)
        state.next_step += 1
    _require(task.turn.number == record.step)
    if record.fallback is not None:
        prefix = msgspec.structs.replace(prefix, model=record.fallback)
    messages = state.history.messages
    task.turn.attempts.append(Attempt(prefix, messages, len(messages), record.at))


def _model_failed(state: State, record: r.ModelFailed) -> None:
    _open_turn(state, record.step).attempts[-1].error = record.error
    state.outcomes += 1


def _model_answered(state: State, record: r.ModelAnswered) -> None:
    task, turn, response = state.task, _open_turn(state, record.step), record.response
    turn.response, turn.done, turn.at = response, state.length, record.at
    state.outcomes += 1
    state.tokens += _spent(state, turn, response)
    task.usage += response.usage
    task.turns += 1
    state.history.add(response.message)
    if calls := response.message.calls:
        task.faults = task.faults + 1 if any(is_cut(call, response) for call in calls) else 0
        state.calls = [Call(state.next_step + index, call) for index, call in enumerate(calls)]
        state.next_step += len(calls)
        task.steps.extend(state.calls)


def _spent(state: State, turn: Turn, response: Response) -> int:
    read, written = response.usage.input, response.usage.output
    if read is None:
        read = tokens(prefix_chars(turn.attempts[-1].prefix) + state.history.chars)
    return read + (tokens(message_chars(response.message)) if written is None else written)


def _corrected(state: State, record: r.Corrected) -> None:
    if state.task.turn is None:
        raise _Misfit
    state.task.turn.corrected = True
    state.task.faults += 1
    state.history.add(Message(Role.USER, (Text(record.text),)))


def _approval_requested(state: State, record: r.ApprovalRequested) -> None:
    _open_call(state, record.step).request = record


def _approval_decided(state: State, record: r.ApprovalDecided) -> None:
    call = state.call(record.step)
    if call and call.awaits_approval and call.request and call.request.digest == record.digest:
        call.decision = record


def _tool_started(state: State, record: r.ToolStarted) -> None:
    call = _open_call(state, record.step)
    _require(not call.unknown)
    call.attempts += 1
    call.in_flight, call.idempotent, call.lost, call.at = True, record.idempotent, None, record.at


def _tool_lost(state: State, record: r.ToolLost) -> None:
    _open_call(state, record.step).lost = record.error


def _effect_settled(state: State, record: r.EffectSettled) -> None:
    call = state.call(record.step)
    if call and call.unknown and call.attempts == record.attempt:
        call.in_flight, call.settlement = False, record


def _tool_finished(state: State, record: r.ToolFinished) -> None:
    call, content = _open_call(state, record.step), record.content
    if content is None and call.settlement:
        content = call.settlement.content
    if content is None:
        raise _Misfit
    call.result = ToolResult(call.call.id, content, record.is_error)
    call.seen = apply_cut(call.result, record.cut)
    call.in_flight, call.done, call.at = False, state.length, record.at
    results = [each.seen for each in state.calls if each.seen is not None]
    if len(results) == len(state.calls):
        state.history.add(Message(Role.TOOL, tuple(results)))
        state.calls = []


def _cancel_requested(state: State, record: r.CancelRequested) -> None:
    task = state.task
    if record.task == len(state.tasks) - 1 and task.end is None and task.cancel is None:
        task.cancel = record


def _task_ended(state: State, record: r.TaskFinished | r.TaskCancelled) -> None:
    task = state.task
    answered = task.turn is not None and task.turn.response is not None
    _require(not state.calls and (answered or isinstance(record, r.TaskCancelled)))
    task.end, task.done = record, state.length


def _task_failed(state: State, record: r.TaskFailed) -> None:
    state.task.failure = record.error


def _open_turn(state: State, number: int) -> Turn:
    turn = state.task.turn
    if turn is None or turn.number != number or turn.response is not None:
        raise _Misfit
    return turn


def _open_call(state: State, number: int) -> Call:
    call = state.call(number)
    if call is None or call.result is not None:
        raise _Misfit
    return call


def _require(fits: bool) -> None:
    if not fits:
        raise _Misfit


_TRANSITIONS: dict[type[r.Record], Callable[[State, Any], None]] = {
    r.RunStarted: _run_started,
    r.TaskStarted: _task_started,
    r.PrefixSet: _prefix_set,
    r.ModelStarted: _model_started,
    r.ModelFailed: _model_failed,
    r.ModelAnswered: _model_answered,
    r.Corrected: _corrected,
    r.ApprovalRequested: _approval_requested,
    r.ApprovalDecided: _approval_decided,
    r.ToolStarted: _tool_started,
    r.ToolLost: _tool_lost,
    r.EffectSettled: _effect_settled,
    r.ToolFinished: _tool_finished,
    r.CancelRequested: _cancel_requested,
    r.TaskFinished: _task_ended,
    r.TaskCancelled: _task_ended,
    r.TaskFailed: _task_failed,
}
