"""What a policy is shown, and what it may answer. Answering `None` allows the step."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from enum import IntEnum
from typing import Any

from synaptum.values.limits import require_expiry
from synaptum.values.prices import Prices


class Risk(IntEnum):
    """What a tool can do to the world. Its author declares it, and risks compare in this order."""

    READ = 1
    """It changes nothing."""
    WRITE = 2
    """It changes something that can be put back."""
    DESTRUCTIVE = 3
    """It does what cannot be undone: it pays, sends or deletes."""


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """A tool call that has passed validation and has not run.

    Attributes:
        run_id: The run's id.
        step_id: The call's step in that run.
        agent: The name of the agent that wants to make the call.
        tool: The tool's name.
        risk: What the tool declares that it can do.
        arguments: A copy of what the tool would get: of the declared types, with its defaults.
        deps: The session's `deps`.
    """

    run_id: str
    step_id: str
    agent: str
    tool: str
    risk: Risk
    arguments: dict[str, Any]
    deps: Any


@dataclass(frozen=True)
class Deny:
    """Do not run the call. The model is told `reason`, and the run goes on."""

    reason: str


@dataclass(frozen=True)
class Stop:
    """End the run with `LimitExceeded`. No call of this turn runs.

    Attributes:
        reason: Why, for the error's message.
    """

    reason: str


@dataclass(frozen=True)
class Ask:
    """Wait for a person's approval.

    Attributes:
        reason: Why, as shown to that person.
        expires_in: After this long with no decision, the call is refused.
    """

    reason: str
    expires_in: timedelta | None = None

    def __post_init__(self) -> None:
        require_expiry(self.expires_in)


Verdict = Deny | Stop | Ask | None
Rule = Callable[[Proposal], Verdict | Awaitable[Verdict]]


@dataclass(frozen=True)
class Budget:
    """The most that a run may spend. Unlike a rule, it is consulted before each model turn."""

    tokens: int | None
    money: Decimal | None
    prices: Prices


Policy = Rule | Budget
