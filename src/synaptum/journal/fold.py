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
    if state.task.failure is not None and not isinstance(record, (r.TaskFailed, r.CancelRequested)):
        state.task.failure = None


def _run_started(state: State, record: r.RunStarted) -> None:
    _require(state.length == 0)
    state.agent, state.nonce, state.forked_from = record.agent, record.nonce, record.forked_from


def _task_started(state: State, record: r.TaskStarted) -> None:
    _require(state.length > 0 and not (state.tasks and state.task.end is None))
    state.task = Task(record.content, record.message_id, record.at)
    state.tasks.append(state.task)
    state.history.add_task(Message(Role.USER, record.content))


def _prefix_set(state: State, record: r.PrefixSet) -> None:
    parts = {part: getattr(record, part) for part in PREFIX_PARTS}
    changed = {part: value for part, value in parts.items() if value is not msgspec.UNSET}
    state.prefix = msgspec.structs.replace(state.prefix or Request(), **changed)


def _model_started(state: State, record: r.ModelStarted) -> None:
    task = state.task
    is_next = state.tasks and not state.calls and record.step == state.number_for(record.summary)
    if state.prefix is None or not is_next:
        raise _Misfit
    if task.turn is None or task.turn.number != record.step:
        if task.turn is not None and task.turn.done is None:
            task.turn.done = state.length
        task.turn = Turn(record.step, record.summary)
        task.steps.append(task.turn)
        state.steps.append(task.turn)
    task.turn.attempts.append(state.attempt(state.prefix, record))


def _model_failed(state: State, record: r.ModelFailed) -> None:
    turn = _open_turn(state, record.step)
    turn.attempts[-1].error = record.error
    state.overflows += record.overflow
    if turn.summary is None:
        state.outcomes += 1
        state.all_overflows += record.overflow


def _model_answered(state: State, record: r.ModelAnswered) -> None:
    task, turn, response = state.task, _open_turn(state, record.step), record.response
    turn.response, turn.done, turn.at = response, state.length, record.at
    _bill(state, turn.attempts[-1], response)
    if turn.summary is not None:
        text = "" if response.finish is Finish.REFUSAL else response.message.text.strip()
        if text:
            state.history.summarise(turn.summary, text)
        task.faults += not text
        return
    if response.usage.input is not None:
        state.last_measured = (turn.attempts[-1], response.usage.input)
    state.outcomes, state.overflows = state.outcomes + 1, 0
    task.turns += 1
    state.history.add_reply(response.message)
    if calls := _calls(len(state.steps), record):
        task.faults = task.faults + 1 if any(call.is_cut for call in calls) else 0
        state.calls = calls
        state.steps += calls
        task.steps += calls


def _bill(state: State, attempt: Attempt, response: Response) -> None:
    usage = response.usage
    state.task.usage += usage
    read, written = usage.input, usage.output
    if read is None or written is None:
        read = tokens(prefix_chars(attempt.prefix) + attempt.chars) if read is None else read
        written = tokens(message_chars(response.message)) if written is None else written
        usage = msgspec.structs.replace(usage, input=read, output=written, estimated=True)
    state.bills.append((attempt.prefix.model or response.model, usage))
    state.tokens += read + written


def _calls(first: int, record: r.ModelAnswered) -> list[Call]:
    calls = []
    for index, call in enumerate(record.response.message.calls):
        kind = record.kinds[index] if record.kinds else "tool"
        # Some servers do not say that they cut a call, and others close its braces.
        raw = (call.malformed or "").strip()
        is_cut = raw.startswith("{") and not raw.endswith("}")
        calls.append(
            Call(first + index, _meant(call) if kind == "catalogue" else call, kind, is_cut)
        )
    if calls and record.response.finish is Finish.LENGTH:
        calls[-1].is_cut = True
    return calls


def _meant(call: ToolCall) -> ToolCall:
    inner = call.arguments.get("arguments")
    text = inner if isinstance(inner, str) else msgspec.json.encode(inner).decode()
    return ToolCall.parse(call.id, str(call.arguments.get("name")), text)


def _compacted(state: State, record: r.Compacted) -> None:
    state.history.edit(record.edit)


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


def _remote_started(state: State, record: r.RemoteStarted) -> None:
    call = _open_call(state, record.step)
    call.remote_task, call.idempotent = record.task_id, True


def _tool_lost(state: State, record: r.ToolLost) -> None:
    call = _open_call(state, record.step)
    call.lost, call.idempotent, call.remote_task = record.error, False, None
    call.raised = record.raised or call.raised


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
    call.raised = record.raised or call.raised
    if record.usage is not None:
        call.usage = record.usage
        state.task.usage += record.usage
    results = [
        (each.id, each.result, each.seen) for each in state.calls if each.result and each.seen
    ]
    if len(results) == len(state.calls):
        state.history.add_results(results)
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
    # Whoever resumes it may have a larger window by then.
    state.overflows, state.history.aim = 0, None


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
    r.Compacted: _compacted,
    r.Corrected: _corrected,
    r.RemoteStarted: _remote_started,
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
