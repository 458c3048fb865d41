"""What must hold before a model is asked: the task's limits, and every ancestor's budget."""

from __future__ import annotations

from decimal import Decimal

from synaptum.engine.job import Job
from synaptum.journal.run_state import RunState
from synaptum.journal.state import State
from synaptum.journal.tree import is_within
from synaptum.values.errors import BadAnswer, ConfigurationError, LimitExceeded
from synaptum.values.prices import cost_of
from synaptum.values.usage import Usage
from synaptum.values.verdicts import Budget


async def check_limits(job: Job) -> None:
    state, task, limits = job.state, job.state.task, job.agent.limits
    if task.turns >= limits.max_steps:
        raise LimitExceeded(
            f"Run {state.run_id!r} has taken {task.turns} model turns with no answer. To go on, "
            f"resume it with Limits(max_steps=...) above {limits.max_steps}.",
            state.run_id,
        )
    if task.faults > limits.max_corrections:
        raise BadAnswer(
            f"The model's reply was cut off or unusable {task.faults} times in a row. Raise "
            "Sampling(max_tokens=...), and resume with a higher Limits(max_corrections=...).",
            task.turn.response if task.turn else None,
        )
    for holder, budget in job.budgets:
        await _check_budget(holder, budget, job.agent.prefix.model)


async def _check_budget(holder: Job, budget: Budget, model: str | None) -> None:
    run_id = holder.state.run_id
    if not holder.has_loaded_children:
        if holder.state.child_ids():
            _adopt(holder, await holder.shared.store.load(run_id))
        holder.has_loaded_children = True
    states = [state for id, state in holder.shared.states.items() if is_within(id, run_id)]
    tokens = sum(state.tokens for state in states)
    if budget.tokens is not None and tokens >= budget.tokens:
        raise _spent(run_id, f"{tokens:,} tokens of its budget of {budget.tokens:,}")
    if budget.money is not None:
        _price(budget, model, Usage(1, 1))  # An unknown price should stop the first call.
        money = sum((_cost(holder, budget, state) for state in states), Decimal())
        if money >= budget.money:
            raise _spent(run_id, f"{money.normalize():f} of its budget of {budget.money}")


def _adopt(job: Job, run: RunState) -> None:
    """Count what children spent in earlier processes. Those that are open here count already."""
    for child in run.children.values():
        job.shared.states.setdefault(child.run_id, child._state)
        _adopt(job, child)


def _cost(job: Job, budget: Budget, state: State) -> Decimal:
    key = (id(budget), state.run_id)
    priced, total = job.shared.costs.get(key, (0, Decimal()))
    for model, usage in state.bills[priced:]:
        total += _price(budget, model, usage)
    job.shared.costs[key] = (len(state.bills), total)
    return Decimal(total)


def _price(budget: Budget, model: str | None, usage: Usage) -> Decimal:
    cost = cost_of(usage, model, budget.prices)
    if cost is None:
        raise ConfigurationError(
            f"The price of model {model!r} is unknown, so a budget in money cannot be kept. Give "
            "budget(..., prices=Price(...)), or install the `prices` extra for well-known models."
        )
    return cost


def _spent(run_id: str, how_much: str) -> LimitExceeded:
    message = f"Run {run_id!r} has spent {how_much}. To go on, resume it with a larger budget."
    return LimitExceeded(message, run_id)
