"""One trial: a run taken to its end through its crashes, with the kit in the role of the people."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from synaptum import (
    Agent,
    ConfigurationError,
    DelegateStep,
    Gateway,
    Happened,
    ModelStep,
    NotHappened,
    Pending,
    Phase,
    Risk,
    Run,
    Session,
    Suspended,
    ToolStep,
    control,
)
from synaptum.stores import Checkpointer
from synaptum.testing.clock import FakeClock
from synaptum.testing.common import Maker, Place, family, opened, resolved
from synaptum.testing.crash.process import Killed, Plan, Point, Process
from synaptum.testing.crash.witness import Model, Sightings, Witness

RUN_ID = "crash-test"
BY = "crash_test"
Completed = dict[Place, ModelStep | ToolStep | DelegateStep]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """What every trial runs."""

    agent: Agent[Any] | Callable[[Any], Any]
    tasks: Sequence[Any]
    model: Model
    world: Maker[Any] | None
    deny: Callable[[Pending], Any] | None
    store: Maker[Checkpointer]


class Trial:
    """A run in a world and a store of its own.

    Attributes:
        journals: The completed steps in the store after each crash, and last at the end.
        approvals: The tool of each step that waited for approval.
        settled: The tool of each step whose effect the kit had to settle.
    """

    def __init__(self, scenario: Scenario, crashes: Sequence[Point] = ()) -> None:
        self.crashes = tuple(crashes)
        self.plan, self.seen = Plan(crashes), Sightings()
        self.world: Any = None
        self.journals: list[Completed] = []
        self.approvals: dict[Place, str] = {}
        self.settled: dict[Place, str] = {}
        self._scenario = scenario
        self._answered: set[tuple[Place, str, int]] = set()
        self._task = 0

    async def run(self) -> None:
        scenario = self._scenario
        self.world = await resolved(scenario.world()) if scenario.world else None
        async with await opened(scenario.store) as store:
            store.clock = FakeClock()
            while True:
                process = Process(store, self.plan)
                try:
                    await self._live(process, store)
                except (Killed, BaseExceptionGroup, Exception):
                    if not process.dead:
                        raise
                await process.bury()
                self.journals.append(await _completed(store))
                if not process.dead:
                    return
                self.seen.life += 1

    async def _live(self, process: Process, store: Checkpointer) -> None:
        """Send each message until it is answered, as a client that retries would."""
        agent, tasks = await self._agent(), self._scenario.tasks
        gateway = cast(Gateway, Witness(self._scenario.model, process, self.seen))
        session = Session(RUN_ID, gateway, process, deps=self.world)
        while (index := self._task) < len(tasks):
            try:
                run = agent.run(
                    tasks[index], session=session, follow_up=index > 0, message_id=str(index)
                )
                if isinstance(run, Run):
                    async for _ in run:  # Iterated, it commits each record by itself.
                        pass
                else:
                    await run
            except Suspended as suspended:
                process.require_life()
                if not suspended.pending:
                    raise
                for question in suspended.pending:
                    await self._answer(store, question)
            else:
                process.require_life()
                self._task += 1

    async def _agent(self) -> Agent[Any]:
        given = self._scenario.agent
        agent = given if isinstance(given, Agent) else await resolved(given(self.world))
        if not isinstance(agent, Agent):
            raise ConfigurationError(
                f"The function given as the agent returned a {type(agent).__name__}. "
                "It must return an Agent."
            )
        return agent

    async def _answer(self, store: Checkpointer, question: Pending) -> None:
        place = Place(question.run_id, question.step_id)
        if (place, question.kind, question.attempt) in self._answered:
            raise AssertionError(f"The decision on {question.tool} in {place} was lost.")
        self._answered.add((place, question.kind, question.attempt))
        if question.kind == "effect":
            self.settled[place] = question.tool
            await control.settle(store, *place, await self._truth(place), by=BY)
            return
        self.approvals[place] = question.tool
        deny = self._scenario.deny
        reason = await resolved(deny(question)) if deny else None
        if reason is None:
            await control.approve(store, *place, by=BY)
        elif isinstance(reason, str):
            await control.deny(store, *place, by=BY, reason=reason)
        else:
            raise ConfigurationError(
                f"deny returned {reason!r}. Return a reason to refuse a call, or None to approve."
            )

    async def _truth(self, place: Place) -> Happened | NotHappened:
        for invoked in self.seen.invoked.get(place, [])[-1:]:
            if invoked.result:
                return Happened(invoked.result)
            if invoked.started:
                return Happened(await invoked.outcome())
            if invoked.doubt and invoked.tool.risk is not Risk.READ:
                raise ConfigurationError(
                    f"{invoked.name} ended with {invoked.doubt} in {place}, so not even the kit "
                    "knows whether it had its effect. Fix the tool or its world, raise ToolError "
                    "if nothing happened, or give it a reconcile hook."
                )
        return NotHappened()


async def _completed(store: Checkpointer) -> Completed:
    return {
        Place(step.run_id, step.step_id): step
        for root in await control.runs(store)
        for run in family(await store.load(root.run_id))
        for step in run.steps
        if isinstance(step, (ModelStep, ToolStep, DelegateStep)) and step.phase is Phase.COMPLETED
    }
