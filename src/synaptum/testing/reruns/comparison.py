"""Putting a task's rerun beside its recording."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from synaptum import (
    Agent,
    DelegateStep,
    Economy,
    FinalStep,
    ModelStep,
    RunState,
    ToolError,
    ToolStep,
    Usage,
)
from synaptum.extending import AnyStep
from synaptum.testing.common import Place
from synaptum.testing.reruns.report import RerunCall, total_cost, total_usage
from synaptum.testing.reruns.stage import Stage

_BUILT_IN = {"recall", "search_tools", "call_tool"}


def made_calls(
    stage: Stage, run: RunState, steps: Sequence[AnyStep], agent: str | None = None
) -> Iterator[RerunCall]:
    for step in steps:
        if not isinstance(step, (ToolStep, DelegateStep)):
            continue
        if child := run.children.get(step.step_id):
            yield from made_calls(stage, child, child.steps, child.agent)
            continue
        found = stage.outcomes.get(Place(run.run_id, step.step_id))
        if found is None and step.result and not step.attempts:
            found = ("rejected", step.result.text)
        if found is not None:
            name, arguments = step.call.name, step.call.arguments
            yield RerunCall(
                outcome=found[0], tool=name, arguments=arguments, agent=agent, note=found[1]
            )


def missing_calls(stage: Stage, agent: Agent[Any], optional: set[str]) -> Iterator[RerunCall]:
    """`optional` names the tools that may run for real, whose calls are free to differ."""
    optional = optional | (_BUILT_IN - {each.name for each in agent.tools})
    for by, past in stage.unused():
        if past.call.name not in optional:
            name, arguments = past.call.name, past.call.arguments
            yield RerunCall(outcome="missing", tool=name, arguments=arguments, agent=by)


def answer_of(steps: Sequence[AnyStep]) -> str | None:
    return steps[-1].output if steps and isinstance(steps[-1], FinalStep) else None


def is_same_answer(agent: Agent[Any], past: str | None, now: str | None) -> bool:
    if past is None or now is None:
        return past is now
    with suppress(ToolError):  # The recorded answer may not fit today's type.
        return past.strip() == now.strip() or bool(
            agent.read_answer(past) == agent.read_answer(now)
        )
    return False


def spending(figures: Economy, steps: Sequence[AnyStep]) -> tuple[Usage, Decimal | None]:
    """The share of a run's figures that belongs to the task with these steps."""
    turns = {step.step_id for step in steps if isinstance(step, ModelStep)}
    children = {step.child_run_id for step in steps if isinstance(step, DelegateStep)}
    rows = [row for row in figures.rows if row.step_id in turns]
    below = [child for child in figures.children if child.run_id in children]
    usage = total_usage([*(row.usage for row in rows), *(child.usage for child in below)])
    return usage, total_cost([*(row.cost for row in rows), *(child.cost for child in below)])
