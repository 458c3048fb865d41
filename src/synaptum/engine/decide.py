"""What a run does next. No I/O and no clock: the answer depends on the arguments alone."""

from __future__ import annotations

from collections.abc import Container
from enum import IntEnum, auto
from itertools import takewhile

from synaptum.journal.state import Call, State
from synaptum.values.requests import Finish


class Action(IntEnum):
    RECOVER = auto()
    """Find out whether an effect happened, or wait for someone who knows."""
    DELIVER = auto()
    """Make a settled effect's result the call's."""
    CANCEL = auto()
    GATE = auto()
    """Validate calls, and put them to the policy."""
    WAIT = auto()
    """Suspend until an approval is decided."""
    RUN_TOOLS = auto()
    DELEGATE = auto()
    """Run children, or wind them up."""
    CONCLUDE = auto()
    """Accept a reply as the answer, or send it back."""
    ASK_MODEL = auto()


def decide(
    state: State, cleared: Container[int], overlapping: Container[str]
) -> tuple[Action, list[Call]]:
    """Pick an action, and the calls that it is about.

    Args:
        cleared: The step numbers of the calls that have passed the gate.
        overlapping: The names of the tools and delegates that may run side by side.
    """
    task, turn = state.task, state.task.turn
    calls = [call for call in state.calls if call.result is None]
    # An unknown effect comes first, so that neither a cancellation nor a failure can hide it.
    for call in calls:
        if call.unknown or call.happened:
            return (Action.RECOVER if call.unknown else Action.DELIVER), [call]
    if task.cancel:
        children = [call for call in calls if call.kind == "child" and call.in_flight]
        return (Action.DELEGATE, children) if children else (Action.CANCEL, calls)
    reply = turn.response if turn and not (turn.corrected or turn.summary) else None
    if reply and (reply.finish is Finish.REFUSAL or not (calls or reply.message.calls)):
        return Action.CONCLUDE, []
    if not calls:
        return Action.ASK_MODEL, []
    if ungated := [c for c in calls if c.number not in cleared and not c.awaits_approval]:
        return Action.GATE, ungated
    if calls[0].awaits_approval:
        return Action.WAIT, [call for call in calls if call.awaits_approval]
    if calls[0].kind == "child":
        return Action.DELEGATE, _together(calls, cleared, overlapping)
    return Action.RUN_TOOLS, _together(calls, cleared, overlapping) if calls[1:] else calls


def _together(
    calls: list[Call], cleared: Container[int], overlapping: Container[str]
) -> list[Call]:
    is_child = calls[0].kind == "child"

    def may_join(call: Call) -> bool:
        is_alike = (call.kind == "child") == is_child
        return is_alike and call.number in cleared and call.call.name in overlapping

    return list(takewhile(may_join, calls)) or calls[:1]
