"""What a run asks of a person, and the two answers to "did it happen?"."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from synaptum.values.messages import Value


class Pending(Value, frozen=True, kw_only=True):
    """A tool call that waits for a person, or for a message from elsewhere.

    Attributes:
        kind: An `"approval"` is answered with `approve` or `deny`; an `"effect"`, whose outcome
            is unknown, with `settle`; and a `"wait"`, which a tool returned, with `answer`.
        run_id: The run that made the call, which may be a sub-agent's.
        step_id: The call's step in that run.
        tool: The tool's name.
        arguments: The call's arguments, as JSON values.
        reason: Why approval is needed, how the outcome was lost, or what the wait is for.
        since: When the question was asked or, for an effect, when the tool was started.
        expires_at: When an unanswered approval becomes a refusal, or a wait gives up.
        attempt: How many times the tool has been started.
        idempotency_key: The key that the tool gets, to look the effect up in the outside system.
        schema: The JSON Schema of a wait's answer, or of the arguments that an approver may edit.
    """

    kind: Literal["approval", "effect", "wait"]
    run_id: str
    step_id: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    since: datetime
    expires_at: datetime | None
    attempt: int
    idempotency_key: str
    schema: dict[str, Any] | None = None


class Happened(Value, frozen=True):
    """The effect took place. The model gets `result` as if the tool had returned it."""

    result: object


class NotHappened(Value, frozen=True):
    """The effect did not take place. The tool is attempted again, with the same key."""
