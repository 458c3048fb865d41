"""A peer's answer to a question that the agent has asked it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Container

from a2a import types
from a2a.utils import errors

from synaptum import DecisionError, Pending, RunState, ToolStep, control
from synaptum.integrations.a2a.parts import text_of
from synaptum.integrations.a2a.tasks import question, wants_text
from synaptum.stores import Checkpointer


def was_taken(message: types.Message, run: RunState) -> bool:
    """A message that is sent again must not become the answer to the next question."""
    names = (step.answered_by for step in run.steps if isinstance(step, ToolStep))
    below = (was_taken(message, child) for child in run.children.values())
    return _signature(message) in names or any(below)


async def take(
    store: Checkpointer, message: types.Message, run: RunState, peer_answers: Container[str]
) -> None:
    asked = question(run, peer_answers)
    assert asked is not None
    try:
        value = _value(message, asked)
        await control.answer(store, asked.run_id, asked.step_id, value, by=_signature(message))
    except (DecisionError, ValueError, RecursionError):  # Their texts name runs and people.
        raise errors.InvalidParamsError(
            "The answer was not taken: it does not fit the question's schema, or it came too "
            "late. Read the task again."
        ) from None


def _value(message: types.Message, asked: Pending) -> object:
    if any(part.WhichOneof("content") in ("raw", "url") for part in message.parts):
        raise errors.ContentTypeNotSupportedError("An answer is text or data, and not a file.")
    text = text_of(message.parts)
    return text if wants_text(asked) else json.loads(text)


def _signature(message: types.Message) -> str:
    digest = hashlib.sha256(message.message_id.encode()).hexdigest()[:16]
    return f"an A2A peer (message {digest})"
