"""`crash_test`: which trials are run, and what is said when one fails."""

from __future__ import annotations

import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from synaptum import (
    Agent,
    ConfigurationError,
    Document,
    Gateway,
    Image,
    MemoryCheckpointer,
    Pending,
    Text,
)
from synaptum.stores import Checkpointer
from synaptum.testing.common import Maker, described, require_function, resolved
from synaptum.testing.crash.faults import broken_promises, departures
from synaptum.testing.crash.process import Point
from synaptum.testing.crash.trial import Scenario, Trial
from synaptum.testing.crash.witness import Model
from synaptum.testing.difference import Comparison, Ignored

WorldT = TypeVar("WorldT")
Task = str | Text | Image | Document | Sequence[str | Text | Image | Document]


@dataclass(frozen=True)
class CrashReport:
    """What an agent survived.

    Attributes:
        crashes: Where each trial crashed.
        repeated: The idempotent tools that some trial ran twice. Only a `check` can tell whether
            that did harm.
        needed_a_person: The tools whose effect some trial left unknown, for want of an answer from
            a reconcile hook. The kit settled those; in production, the run would wait.
    """

    crashes: tuple[str, ...]
    repeated: tuple[str, ...]
    needed_a_person: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"Survived {len(self.crashes)} trials. Repeated: {', '.join(self.repeated) or 'none'}. "
            f"Needed a person: {', '.join(self.needed_a_person) or 'none'}."
        )


async def crash_test(
    agent: Agent[Any] | Callable[[WorldT], Agent[Any] | Awaitable[Agent[Any]]],
    task: Task,
    gateway: Gateway,
    *,
    world: Maker[WorldT] | None = None,
    check: Callable[[WorldT], object] | None = None,
    deny: Callable[[Pending], str | Awaitable[str | None] | None] | None = None,
    follow_ups: Sequence[Task] = (),
    ignore: Ignored = (),
    store: Maker[Checkpointer] = MemoryCheckpointer,
) -> CrashReport:
    """Crash an agent before and after every journal write and every tool, and resume it each time.

    After a crash at a tool, it also crashes every step of the recovery. Each trial must have every
    effect at most once, repeat no recorded work, lose no result, and make the requests and ask for
    the approvals of a run with no crash. The tools really run, in every trial.

    Every function given here may be plain or async.

    Args:
        agent: The agent, or a function that makes it from the world. The function is called again
            after every crash, so whatever the agent kept in memory is lost.
        task: What to ask of it.
        gateway: The model, usually a script. It is asked each distinct request once.
        world: Makes a trial's outside world, which survives crashes and is the session's `deps`.
        check: Looks at the world after each trial, and raises or returns `False` if it is wrong.
        deny: Returns a reason to refuse a pending approval, or `None`. By default all are approved.
        follow_ups: The conversation's later messages.
        ignore: What may differ between runs: regular expressions, and tools for their whole result.
        store: Makes a trial's empty store.

    Raises:
        AssertionError: A trial failed. The message says where it crashed and what went wrong.
    """
    __tracebackhide__ = True
    _check_arguments(agent, gateway, follow_ups, world=world, check=check, deny=deny, store=store)
    tasks, model = [task, *follow_ups], Model(gateway)
    scenario = Scenario(agent=agent, tasks=tasks, model=model, world=world, deny=deny, store=store)
    trials = _Trials(scenario, check, Comparison(ignore))
    points = await trials.rehearse()
    for first in points:
        passed = await trials.crash(first)
        if first.in_tool:
            for second in (point for point in passed if point not in points):
                await trials.crash(first, second)
    return trials.report()


class _Trials:
    """Runs trials, and holds each against the run with no crash."""

    def __init__(
        self, scenario: Scenario, check: Callable[[Any], object] | None, comparison: Comparison
    ) -> None:
        self._scenario, self._check, self._comparison = scenario, check, comparison
        self._clean = Trial(scenario)
        self._crashes: list[str] = []
        self._repeated: set[str] = set()
        self._settled: set[str] = set()

    async def rehearse(self) -> list[Point]:
        """Run twice with no crash, so that no crash is blamed for what is wrong anyway."""
        __tracebackhide__ = True
        await self._clean.run()
        await self._judge(self._clean, "With no crash at all")
        again = Trial(self._scenario)
        await again.run()
        if fault := next(departures(again, self._clean, self._comparison), None):
            raise AssertionError(
                f"Two runs with no crash are not alike. {fault}\n\nGive each a fresh world with "
                "world=..., or name what may differ with ignore=[a pattern or a tool]."
            )
        await self._judge(again, "In a second run with no crash")
        return self._clean.plan.passed

    async def crash(self, *points: Point) -> list[Point]:
        """Run one trial, and return the points that it came past."""
        __tracebackhide__ = True
        trial, where = Trial(self._scenario, points), ", and then ".join(map(str, points))
        try:
            await trial.run()
        except Exception as error:
            fault = f"The run could not be finished. {described(error)}"
            raise AssertionError(f"Crashed {where}:\n{fault}") from error
        await self._judge(trial, f"Crashed {where}")
        if not trial.plan.ahead:  # Runs side by side do not pass the very same points every time.
            self._crashes.append(where)
        self._settled.update(trial.settled.values())
        for calls in trial.seen.invoked.values():
            if len(calls) > 1 and calls[0].idempotent:
                self._repeated.add(calls[0].name)
        return trial.plan.passed

    def report(self) -> CrashReport:
        repeated, settled = tuple(sorted(self._repeated)), tuple(sorted(self._settled))
        return CrashReport(tuple(self._crashes), repeated, settled)

    async def _judge(self, trial: Trial, heading: str) -> None:
        __tracebackhide__ = True
        if fault := next(broken_promises(trial), None):
            raise AssertionError(f"{heading}:\n{fault}")
        try:
            is_wrong = self._check and await resolved(self._check(trial.world)) is False
        except Exception as error:
            said = str(error) or traceback.extract_tb(error.__traceback__)[-1].line
            detail = said if isinstance(error, AssertionError) else described(error)
            raise AssertionError(f"{heading}:\nThe check failed: {detail}{_hint(trial)}") from error
        if is_wrong:
            raise AssertionError(f"{heading}:\nThe check returned False.{_hint(trial)}")
        if fault := next(departures(trial, self._clean, self._comparison), None):
            raise AssertionError(f"{heading}:\n{fault}{_hint(trial)}")


def _hint(trial: Trial) -> str:
    return "".join(
        f"\n{calls[0].name} ran {len(calls)} times with one key, since it is declared idempotent."
        for calls in trial.seen.invoked.values()
        if len(calls) > 1 and calls[0].idempotent
    )


def _check_arguments(agent: object, gateway: object, follow_ups: object, **functions: Any) -> None:
    if not isinstance(agent, Agent):
        require_function("agent", agent, "makes an Agent from the world, or the Agent itself")
    if not hasattr(gateway, "invoke_model"):
        raise ConfigurationError(
            f"{gateway!r} is not a gateway. The order is crash_test(agent, task, gateway), and a "
            "script goes inside FakeGateway(...)."
        )
    if not isinstance(follow_ups, (list, tuple)):
        raise ConfigurationError(f"follow_ups takes a list: follow_ups=[{follow_ups!r}].")
    purposes = {
        "world": "makes a new one for each trial",
        "check": "looks at the world",
        "deny": "returns a reason or None",
        "store": "makes an empty one for each trial",
    }
    for name, function in functions.items():
        if function is not None or name == "store":
            require_function(name, function, purposes[name])
