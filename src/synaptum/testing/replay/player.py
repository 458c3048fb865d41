"""The model, the tools and the people of a replay, all played from the recording."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NoReturn

import msgspec

from synaptum import (
    ContextOverflow,
    ModelContext,
    Pending,
    ProviderError,
    Request,
    Response,
    ToolCall,
    ToolContext,
    ToolResult,
    control,
)
from synaptum.stores import Checkpointer
from synaptum.testing.common import Place
from synaptum.testing.difference import Comparison
from synaptum.testing.replay.recording import Recorded, Recording
from synaptum.testing.script import FakeGateway


class Halt(BaseException):
    """Stops a replay. The runtime would take an ordinary exception for a failed call."""


class Player:
    """The gateway of one task's replay. It names no model, so an agent's own choice shows.

    Attributes:
        requests: How many requests have matched.
        fault: The first difference.
        ran_out: The step at which the agent wanted more than was recorded.
    """

    def __init__(self, recording: Recording, comparison: Comparison) -> None:
        self.requests = 0
        self.fault: str | None = None
        self.ran_out: Place | None = None
        self._recording, self._comparison = recording, comparison
        self._played: Counter[Place] = Counter()
        self._asked: set[Place] = set()

    async def invoke_model(self, request: Request, ctx: ModelContext) -> Response:
        place = Place(ctx.run_id, ctx.step_id)
        attempts = self._at(place).attempts
        if self._played[place] == len(attempts):
            self._run_out(place)
        attempt = attempts[self._played[place]]
        expected = attempt.request
        # Which model stood in, for an agent that names none or for one that failed, was the
        # gateway's choice.
        if request.model is None or any(request.model == a.request.model for a in attempts):
            request = msgspec.structs.replace(request, model=expected.model)
        if diff := self._comparison.difference(expected, request, ("recorded", "now")):
            self._differ(f"The request of {place} differs.\n\n{diff}")
        self._played[place] += 1
        self.requests += 1
        if attempt.response is None:
            raise _failure(attempt.error or "")
        return attempt.response

    async def invoke_tool(self, call: ToolCall, ctx: ToolContext) -> ToolResult:
        place = Place(ctx.run_id, ctx.step_id)
        recorded = self._at(place)
        if recorded.approval and place not in self._asked:
            self._differ(f"{call.name} would now run without the approval it needed in {place}.")
        if recorded.result is None:
            self._run_out(place)
        if not recorded.ran:
            self._differ(
                f"{call.name} would now run in {place}. In the recording it did not: "
                f"{recorded.result.text[:200]!r}"
            )
        self._played[place] += 1
        if ctx.tool.built_in:
            # These only read the run and the agent. A search is how a changed catalogue shows.
            return await FakeGateway().invoke_tool(call, ctx)
        return recorded.result

    async def decide(self, store: Checkpointer, questions: tuple[Pending, ...]) -> None:
        """Give the recorded decisions. A question that was never answered ends the replay."""
        decided = [await self._decide(store, question) for question in questions]
        if not any(decided):
            self._run_out(Place(questions[0].run_id, questions[0].step_id))

    def unplayed(self) -> Iterator[Place]:
        """The recorded calls and requests for approval that the agent has not made."""
        for place, recorded in self._recording.items():
            is_call = recorded.ran and recorded.result is not None and not recorded.is_child
            calls = len(recorded.attempts) + is_call
            approval = recorded.approval
            unasked = approval and approval.approved is not False and place not in self._asked
            if self._played[place] < calls or unasked:
                yield place

    async def _decide(self, store: Checkpointer, question: Pending) -> bool:
        place = Place(question.run_id, question.step_id)
        recorded = self._at(place)
        approval = recorded.approval
        if approval is None:
            if recorded.ran or recorded.result:
                self._differ(f"{question.tool} now waits for approval in {place}, and did not.")
            return False
        if approval.call.arguments != question.arguments:
            self._differ(
                f"{question.tool} now asks to have {question.arguments} approved in {place}. "
                f"The recording has {approval.call.arguments}."
            )
        is_new = place not in self._asked
        self._asked.add(place)
        if approval.approved is None or not is_new:
            return False
        if approval.by is None:  # It expired, which nobody can decide and a test cannot wait for.
            await store.post(place.run_id, f"expired/{place.step_id}", recorded.decision)
        elif approval.approved:
            await control.approve(store, *place, by=approval.by, reason=approval.comment)
        else:
            await control.deny(store, *place, by=approval.by, reason=approval.comment or "")
        return True

    def _at(self, place: Place) -> Recorded:
        return self._recording.get(place) or Recorded()

    def _differ(self, fault: str) -> NoReturn:
        self.fault = self.fault or fault
        raise Halt

    def _run_out(self, place: Place) -> NoReturn:
        self.ran_out = self.ran_out or place
        raise Halt


def _failure(error: str) -> ProviderError:
    # An overflow changes what is sent next. Any other failure only leads to the next attempt.
    if error.startswith(ContextOverflow.__name__):
        return ContextOverflow(error.partition(": ")[2])
    return ProviderError(error, retryable=True, retry_after=0)
