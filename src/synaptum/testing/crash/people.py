"""The kit in the role of the people who approve calls, answer waits and settle effects."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from synaptum import (
    ConfigurationError,
    Happened,
    NotHappened,
    Pending,
    Risk,
    Tool,
    ToolResult,
    control,
)
from synaptum.stores import Checkpointer
from synaptum.testing.common import Place, resolved
from synaptum.testing.crash.mishaps import LANDS_WITHIN
from synaptum.testing.crash.witness import Sightings

BY = "crash_test"
_MOST_ATTEMPTS = 5


@dataclass(frozen=True)
class Choices:
    """The user's functions that say what people decide."""

    deny: Callable[[Pending], Any] | None
    edit: Callable[[Pending], Any] | None
    answer: Callable[[Pending], Any] | None


class People:
    """Those of one trial.

    Attributes:
        approvals: The tool of each step that waited for approval.
        answered: The steps whose wait they answered.
        settled: The tool of each step whose effect they had to settle.
    """

    def __init__(
        self, choices: Choices, seen: Sightings, tools: Mapping[str, Tool[..., Any]]
    ) -> None:
        self.approvals: dict[Place, str] = {}
        self.answered: set[Place] = set()
        self.settled: dict[Place, str] = {}
        self._choices, self._seen, self._tools = choices, seen, tools
        self._decided: set[tuple[Place, str, int]] = set()
        self._left_to_hook: set[tuple[Place, int]] = set()

    async def attend(self, store: Checkpointer, questions: Sequence[Pending]) -> None:
        """Time passes only when there is nothing else to do, so that no answer comes too late."""
        delays = [await self._attend(store, question) for question in questions]
        if seconds := min(delays):
            await self._seen.clock.sleep(seconds)

    async def _attend(self, store: Checkpointer, question: Pending) -> float:
        """Decide, or return for how many seconds to leave the question alone."""
        place = Place(question.run_id, question.step_id)
        name = (place, question.kind, question.attempt)
        if name in self._decided:
            raise AssertionError(f"The decision on {question.tool} in {place} was lost.")
        decide = {"approval": self._approve, "wait": self._answer, "effect": self._settle}
        delay = await decide[question.kind](store, question, place)
        if not delay:
            self._decided.add(name)
        return delay

    async def _approve(self, store: Checkpointer, question: Pending, place: Place) -> float:
        self.approvals[place] = question.tool
        reason = await _ask(self._choices.deny, question)
        if reason is None:
            arguments = await _ask(self._choices.edit, question)
            if not isinstance(arguments, Mapping | None):
                raise ConfigurationError(
                    f"edit returned {arguments!r}. Return a dict of all the call's arguments, or "
                    "None to approve it as it is."
                )
            await control.approve(store, *place, by=BY, arguments=arguments)
        elif isinstance(reason, str):
            await control.deny(store, *place, by=BY, reason=reason)
        else:
            raise ConfigurationError(
                f"deny returned {reason!r}. Return a reason to refuse a call, or None to approve."
            )
        return 0

    async def _answer(self, store: Checkpointer, question: Pending, place: Place) -> float:
        if (value := await _ask(self._choices.answer, question)) is not None:
            await control.answer(store, *place, value, by=BY)
            self.answered.add(place)
            return 0
        if question.expires_at is None:
            raise ConfigurationError(
                f"{question.tool} waits for {question.reason!r} in {place}, with no deadline. "
                "Give answer= a function that returns the answer to that Pending."
            )
        return max(question.expires_at.timestamp() - store.clock.time(), 0) + 0.001

    async def _settle(self, store: Checkpointer, question: Pending, place: Place) -> float:
        tool = self._tools.get(question.tool)
        if tool and tool.reconcile and (place, question.attempt) not in self._left_to_hook:
            self._left_to_hook.add((place, question.attempt))
            return (tool.lands_within or LANDS_WITHIN) + 0.001  # Until then it is not believed.
        await self._seen.clock.land(place)
        self.settled[place] = question.tool
        await control.settle(store, *place, await self._truth(place), by=BY)
        return 0

    async def _truth(self, place: Place) -> Happened | NotHappened:
        calls = self._seen.invoked.get(place, [])
        # An idempotent call may have had its effect and then failed when it was repeated.
        succeeded = [each for each in calls if each.took_effect and each.idempotent]
        for invoked in (succeeded or calls)[-1:]:
            if invoked.result:
                return Happened(invoked.result)
            if invoked.started:
                return Happened(await invoked.outcome())
            if not invoked.doubt or invoked.tool.risk is Risk.READ:
                break
            if invoked.idempotent:
                text = f"{invoked.name} failed: {invoked.doubt}"
                return Happened(ToolResult.of("", text, is_error=True))
            # A hook has had time to find the effect, if there was one.
            if invoked.tool.reconcile is None or len(calls) >= _MOST_ATTEMPTS:
                raise ConfigurationError(
                    f"{invoked.name} ended with {invoked.doubt} in {place}, so not even the kit "
                    "knows whether it had its effect. Fix the tool or its world, raise ToolError "
                    "if nothing happened, or give it a reconcile hook."
                )
        return NotHappened()


async def _ask(function: Callable[[Pending], Any] | None, question: Pending) -> Any:
    return await resolved(function(question)) if function else None
