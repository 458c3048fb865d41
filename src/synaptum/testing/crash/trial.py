"""One trial: a run taken to its end through its crashes, or through a call that goes wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from synaptum import (
    Agent,
    ConfigurationError,
    DelegateStep,
    Gateway,
    ModelStep,
    Phase,
    Run,
    RunState,
    Session,
    Suspended,
    Tool,
    ToolStep,
    control,
)
from synaptum.stores import Checkpointer
from synaptum.testing.common import Maker, Place, family, opened, resolved
from synaptum.testing.crash.mishaps import Mishap
from synaptum.testing.crash.people import Choices, People
from synaptum.testing.crash.process import Killed, Plan, Point, Process
from synaptum.testing.crash.witness import Model, Sightings, Witness

RUN_ID = "crash-test"
Completed = dict[Place, ModelStep | ToolStep | DelegateStep]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """What every trial runs. `tools` are those that a run with no crash has called, by name."""

    agent: Agent[Any] | Callable[[Any], Any]
    tasks: Sequence[Any]
    model: Model
    world: Maker[Any] | None
    choices: Choices
    store: Maker[Checkpointer]
    tools: dict[str, Tool[..., Any]] = field(default_factory=dict)


class Trial:
    """A run in a world and a store of its own.

    Attributes:
        is_awaited: An awaited run stores an outcome and the next intent in one commit. An iterated
            one stores each by itself, so the two have different places to crash.
        journals: The completed steps in the store after each crash, and last at the end.
        runs: The stored runs at the end, those of sub-agents included.
    """

    def __init__(
        self,
        scenario: Scenario,
        is_awaited: bool,
        crashes: Sequence[Point] = (),
        mishap: Mishap | None = None,
    ) -> None:
        self.is_awaited, self.is_clean = is_awaited, not (crashes or mishap)
        self.plan, self.seen = Plan(crashes), Sightings(mishap)
        self.people = People(scenario.choices, self.seen, scenario.tools)
        self.world: Any = None
        self.journals: list[Completed] = []
        self.runs: list[RunState] = []
        self._scenario = scenario
        self._task = 0

    async def run(self) -> None:
        scenario = self._scenario
        self.world = await resolved(scenario.world()) if scenario.world else None
        async with await opened(scenario.store) as store:
            store.clock = self.seen.clock
            while True:
                process = Process(store, self.plan)
                try:
                    await self._live(process, store)
                except (Killed, BaseExceptionGroup, Exception):
                    if not process.dead:
                        raise
                await process.bury()
                roots = [await store.load(root.run_id) for root in await control.runs(store)]
                self.runs = [run for root in roots for run in family(root)]
                self.journals.append(_completed(self.runs))
                if not process.dead:
                    break
                self.seen.life += 1
        if self.seen.mishap:
            await self.seen.clock.land(self.seen.mishap.place)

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
                if isinstance(run, Run) and not self.is_awaited:
                    async for _ in run:
                        pass
                else:
                    await run
            except Suspended as suspended:
                process.require_life()
                if not suspended.pending:
                    raise
                await self.people.attend(store, suspended.pending)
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


def _completed(runs: Sequence[RunState]) -> Completed:
    return {
        Place(step.run_id, step.step_id): step
        for run in runs
        for step in run.steps
        if isinstance(step, (ModelStep, ToolStep, DelegateStep)) and step.phase is Phase.COMPLETED
    }
