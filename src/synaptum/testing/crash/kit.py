"""`crash_test`: which trials are run, and what is said when one fails."""

from __future__ import annotations

import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from synaptum import (
    Agent,
    ConfigurationError,
    Gateway,
    MemoryCheckpointer,
    Pending,
    Risk,
)
from synaptum.stores import Checkpointer
from synaptum.testing.common import Maker, described, require_function, resolved
from synaptum.testing.crash.mishaps import INSISTING, KINDS, Mishap
from synaptum.testing.crash.people import Choices
from synaptum.testing.crash.process import Point
from synaptum.testing.crash.promises import broken_promises, departures
from synaptum.testing.crash.trial import Scenario, Trial
from synaptum.testing.crash.witness import Model
from synaptum.testing.difference import Comparison, Ignored
from synaptum.testing.script import FakeGateway

WorldT = TypeVar("WorldT")
Edited = Mapping[str, Any] | None


@dataclass(frozen=True)
class CrashReport:
    """What an agent survived. Printed, it is a summary of `crashes`.

    Attributes:
        crashes: Where the run was crashed in each trial that iterated it.
        repeated: The idempotent tools that ran twice after some crash. Only a `check` can tell
            whether that did harm.
        needed_a_person: The tools whose effect some crash left unknown, for want of an answer from
            a reconcile hook. The kit settled those; in production, the run would wait.
        faults: What went wrong in each of the other trials, in which a call timed out or raised.
        needed_a_person_after_faults: The tools whose effect one of those left unknown.
        awaited_crashes: Where the run was crashed in each trial that awaited it.
    """

    crashes: tuple[str, ...]
    repeated: tuple[str, ...]
    needed_a_person: tuple[str, ...]
    faults: tuple[str, ...] = ()
    needed_a_person_after_faults: tuple[str, ...] = ()
    awaited_crashes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return (
            f"Survived {len(self.crashes)} trials. "
            f"Repeated: {', '.join(self.repeated) or 'none'}. "
            f"Needed a person: {', '.join(self.needed_a_person) or 'none'}."
        )


async def crash_test(
    agent: Agent[Any] | Callable[[WorldT], Agent[Any] | Awaitable[Agent[Any]]],
    task: Any,
    gateway: Gateway | None = None,
    *,
    world: Maker[WorldT] | None = None,
    check: Callable[[WorldT], object] | None = None,
    deny: Callable[[Pending], str | Awaitable[str | None] | None] | None = None,
    follow_ups: Sequence[Any] = (),
    ignore: Ignored = (),
    store: Maker[Checkpointer] = MemoryCheckpointer,
    edit: Callable[[Pending], Edited | Awaitable[Edited]] | None = None,
    answer: Callable[[Pending], object] | None = None,
    insist: bool = False,
) -> CrashReport:
    """Crash an agent before and after every journal write and every tool, and resume it each time.

    After a crash at a tool, it also crashes every step of the recovery. Then it makes each call to
    a tool that writes go wrong: it times out or raises, with an effect that comes before that, late
    or never. It does all this to a run that is iterated, and to one that is awaited.

    Each trial must have every effect at most once, repeat no recorded work, lose no result, report
    no effect as failed, and make the requests and ask for the approvals of a run with no crash. The
    tools really run, in every trial.

    Every function given here may be plain or async.

    Args:
        agent: The agent or workflow, or a function that makes it from the world. The function is
            called again after every crash, so whatever the agent kept in memory is lost.
        task: What to ask of it.
        gateway: The model, usually a script. It is asked each distinct request once. A workflow
            that runs no agent needs none.
        world: Makes a trial's outside world, which survives crashes and is the session's `deps`.
        check: Looks at the world after each trial, and raises or returns `False` if it is wrong.
        deny: Returns a reason to refuse a pending approval, or `None`. By default all are approved.
        follow_ups: The conversation's later messages.
        ignore: What may differ between runs: regular expressions, and tools for their whole result.
        store: Makes a trial's empty store.
        edit: Returns all the arguments to approve a pending call with, or `None` to leave them.
        answer: Returns the answer to a pending wait, or `None` to let its deadline pass.
        insist: Also have each tool that is declared to only read time out, and the model ask for it
            again. With a `check`, that finds a tool that writes but was left as `Risk.READ`.

    Raises:
        AssertionError: A trial failed. The message says what was done to it and what went wrong.
    """
    __tracebackhide__ = True
    gateway = FakeGateway() if gateway is None else gateway
    people: dict[str, Any] = {"deny": deny, "edit": edit, "answer": answer}
    _check_arguments(agent, gateway, follow_ups, world=world, check=check, store=store, **people)
    scenario = Scenario(
        agent=agent,
        tasks=[task, *follow_ups],
        model=Model(gateway),
        world=world,
        choices=Choices(**people),
        store=store,
    )
    trials = _Trials(scenario, check, Comparison(ignore))
    rehearsals = await trials.rehearse()
    for clean in rehearsals:
        await trials.crash_everywhere(clean)
    for clean in rehearsals:
        await trials.fail_every_call(clean, insist)
    return trials.report()


class _Trials:
    """Runs trials, and holds each against the run with no crash."""

    def __init__(
        self, scenario: Scenario, check: Callable[[Any], object] | None, comparison: Comparison
    ) -> None:
        self._scenario, self._check, self._comparison = scenario, check, comparison
        self._clean = Trial(scenario, is_awaited=False)
        self._crashes: list[str] = []
        self._awaited_crashes: list[str] = []
        self._faults: list[str] = []
        self._repeated: set[str] = set()
        self._settled: set[str] = set()
        self._settled_after_faults: set[str] = set()

    async def rehearse(self) -> tuple[Trial, Trial]:
        """Run in both ways with no crash, so that no crash is blamed for what is wrong anyway."""
        __tracebackhide__ = True
        await self._clean.run()
        await self._judge(self._clean, "With no crash at all")
        again = Trial(self._scenario, is_awaited=True)
        await again.run()
        if fault := next(departures(again, self._clean, self._comparison), None):
            raise AssertionError(
                f"Two runs with no crash are not alike. {fault}\n\nGive each a fresh world with "
                "world=..., or name what may differ with ignore=[a pattern or a tool]."
            )
        await self._judge(again, "In a second run with no crash")
        self._scenario.tools.update((c[0].name, c[0].tool) for c in again.seen.invoked.values())
        return self._clean, again

    async def crash_everywhere(self, clean: Trial) -> None:
        __tracebackhide__ = True
        points = clean.plan.passed
        for first in points:
            passed = await self._crash(clean.is_awaited, first)
            if first.in_tool:
                for second in (point for point in passed if point not in points):
                    await self._crash(clean.is_awaited, first, second)

    async def fail_every_call(self, clean: Trial, insist: bool) -> None:
        __tracebackhide__ = True
        for place, (call, *again) in clean.seen.invoked.items():
            if call.tool.remote or call.doubt or again:
                continue
            kinds = [INSISTING] * insist if call.tool.risk is Risk.READ else KINDS
            for mishap in (Mishap(kind, call.name, place) for kind in kinds):
                trial = Trial(self._scenario, clean.is_awaited, mishap=mishap)
                what = await self._try(trial, "When", str(mishap))
                if trial.seen.has_struck:
                    self._faults.append(what)
                self._settled_after_faults.update(trial.people.settled.values())

    def report(self) -> CrashReport:
        return CrashReport(
            tuple(self._crashes),
            tuple(sorted(self._repeated)),
            tuple(sorted(self._settled)),
            tuple(self._faults),
            tuple(sorted(self._settled_after_faults)),
            tuple(self._awaited_crashes),
        )

    async def _crash(self, is_awaited: bool, *points: Point) -> list[Point]:
        """Run one trial, and return the points that it came past."""
        __tracebackhide__ = True
        trial = Trial(self._scenario, is_awaited, points)
        where = await self._try(trial, "Crashed", ", and then ".join(map(str, points)))
        if not trial.plan.ahead:  # Runs side by side do not pass the very same points every time.
            (self._awaited_crashes if is_awaited else self._crashes).append(where)
        self._settled.update(trial.people.settled.values())
        for calls in trial.seen.invoked.values():
            if len(calls) > 1 and calls[0].idempotent:
                self._repeated.add(calls[0].name)
        return trial.plan.passed

    async def _try(self, trial: Trial, opening: str, what: str) -> str:
        """Run and judge a trial, and return its name."""
        __tracebackhide__ = True
        what += " (awaited)" if trial.is_awaited else ""
        try:
            await trial.run()
        except Exception as error:
            fault = f"The run could not be finished. {described(error)}"
            raise AssertionError(f"{opening} {what}:\n{fault}") from error
        await self._judge(trial, f"{opening} {what}")
        return what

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
    if (mishap := trial.seen.mishap) and mishap.kind is INSISTING:
        return f"\nIf {mishap.tool} changes anything, declare it with @tool(risk=Risk.WRITE)."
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
        "edit": "returns a call's arguments or None",
        "answer": "returns the answer to a wait or None",
        "store": "makes an empty one for each trial",
    }
    for name, function in functions.items():
        if function is not None or name == "store":
            require_function(name, function, purposes[name])
