"""Rules about what an agent may do, for `Agent(policy=...)`.

A rule is a function, plain or async, from a `Proposal` to `None` (allow), `Deny`, `Ask` or `Stop`.
Give a list to combine several: all are asked, and the strictest answer stands.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import timedelta

from synaptum.tools.calling import call_hook
from synaptum.values.errors import ConfigurationError
from synaptum.values.limits import require_number
from synaptum.values.prices import Amount, Prices, as_money
from synaptum.values.verdicts import Ask, Budget, Deny, Proposal, Risk, Rule, Stop

__all__ = ["Ask", "Deny", "Proposal", "Stop", "budget", "require_approval"]


def require_approval(
    risk: Risk | Callable[[Proposal], bool | Awaitable[bool]] = Risk.DESTRUCTIVE,
    *,
    expires_in: timedelta | None = None,
) -> Rule:
    """Make some calls wait for a person.

    Args:
        risk: Calls to tools of this risk or a higher one wait. Or a function that says whether
            a call must wait: `lambda call: call.tool == "pay" and call.arguments["euros"] > 100`.
        expires_in: After this long with no answer, the call is refused.
    """
    if isinstance(risk, Proposal):
        raise ConfigurationError("require_approval makes a rule: write policy=require_approval().")
    if not (isinstance(risk, Risk) or callable(risk)):
        raise ConfigurationError(
            f"require_approval takes a Risk or a function of the call, not {risk!r}."
        )
    why = f"its risk is {risk.name} or higher" if isinstance(risk, Risk) else "a rule requires it"
    ask = Ask(why, expires_in)

    async def rule(call: Proposal) -> Ask | None:
        must_wait = call.risk >= risk if isinstance(risk, Risk) else await call_hook(risk, call)
        return ask if must_wait else None

    return rule


def budget(
    tokens: int | None = None, *, money: Amount | None = None, prices: Prices = None
) -> Budget:
    """End a run with `LimitExceeded` once it has spent this much.

    It is counted from the journal, over all of a run's tasks, restarts and sub-agents, and checked
    before each model turn, so it may be overshot by one turn. Sub-agents that run side by side
    each reserve their turn's share first, which keeps that bound. Where a provider reports no
    usage, an estimate counts.

    Args:
        tokens: Input and output tokens together.
        money: An amount in the currency of `prices`.
        prices: A `Price`, or one for each model's name. By default, those that the `prices`
            extra knows, in US dollars. A model whose price is unknown is not called.
    """
    if tokens is None and money is None:
        raise ConfigurationError("A budget needs a size: budget(tokens=...) or budget(money=...).")
    if tokens is not None:
        require_number("tokens", tokens, least=0)
    return Budget(tokens, None if money is None else as_money("money", money), prices)
