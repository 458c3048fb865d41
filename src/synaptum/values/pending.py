"""What a run asks of a person, and the two answers to "did it happen?"."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from synaptum.values.messages import Value


class Pending(Value, frozen=True, kw_only=True):
    """A tool call that waits for a person.

    Attributes:
        kind: An `"approval"` is answered with `approve` or `deny`; an `"effect"`, whose outcome
            is unknown, with `settle`.
        arguments: The call's arguments, as JSON values.
        reason: Why approval is needed, or how the outcome was lost.
        since: When approval was asked for, or the tool was started.
        expires_at: When an unanswered approval becomes a refusal.
        attempt: How many times the tool has been started.
        idempotency_key: The key that the tool gets, to look the effect up in the outside system.
    """

    kind: Literal["approval", "effect"]
    run_id: str
    step_id: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    since: datetime
    expires_at: datetime | None
    attempt: int
    idempotency_key: str


class Happened(Value, frozen=True):
    """The effect took place. The model gets `result` as if the tool had returned it."""

    result: object


class NotHappened(Value, frozen=True):
    """The effect did not take place. The tool is attempted again, with the same key."""
