"""Yielding what is complete, whether it happened just now or in another process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from synaptum.engine.active import ActiveRun
from synaptum.engine.in_flight import Event
from synaptum.engine.spec import OutputType
from synaptum.journal import views
from synaptum.journal.records import CancelRequested
from synaptum.journal.state import Call, Task, Turn
from synaptum.values.errors import ConfigurationError, RunCancelled, ToolError
from synaptum.values.steps import DelegateStep, FinalStep, Phase


class Reporter:
    """An agent's steps come in the order of their ids, and a workflow's in the order they ended."""

    def __init__(self, run: ActiveRun, task: Task) -> None:
        self._run, self._task, self._next = run, task, 0
        self._told: set[tuple[int, str]] = set()

    @property
    def has_more(self) -> bool:
        return self._next < len(self._task.chosen)

    def completed(self) -> Iterator[Event]:
        task = self._task
        while self.has_more:
            call, self._next = task.chosen[self._next], self._next + 1
            if not self._is_new(call, "made"):
                yield from self._outcome(call)
        while not task.chosen and self._next < len(task.steps):
            step = task.steps[self._next]
            if step.done is None and task.end is None:
                yield from self._decision(step)
                return
            self._next += 1
            yield from self._outcome(step)

    def open_questions(self) -> Iterator[Event]:
        """What a run that is about to be suspended waits for."""
        run_id, calls = self._run.state.run_id, self._run.state.calls
        parked = self._run.local.parked.values()
        asks = any(each.kind == "wait" for child in parked for each in child.pending)
        if asks or any(call.awaits_answer for call in calls):  # Later calls have gone ahead.
            for call in (call for call in calls if call.result and not self._task.chosen):
                yield from self._outcome(call)
                self._told.add((call.number, "ahead"))
        for call in calls:
            if (call.unknown or call.awaits_answer) and self._is_new(call, f"{call.attempts}"):
                yield views.call_step(run_id, call, Phase.WAITING)
        for call in calls:
            if call.request and call.awaits_approval and self._is_new(call, "request"):
                yield views.approval_step(run_id, call, call.request)

    def final(self) -> Event:
        run, task = self._run, self._task
        replayed = (task.done or 0) < run.owner.opened_at
        return final_step(run.state.run_id, task, run.agent.output, replayed)

    def _is_new(self, call: Call, what: str) -> bool:
        is_new = (call.number, what) not in self._told
        self._told.add((call.number, what))
        return is_new

    def _decision(self, step: Turn | Call, replayed: bool = False) -> Iterator[Event]:
        if isinstance(step, Call) and step.request and step.decision:  # noqa: SIM102
            if self._is_new(step, "decision"):
                yield views.approval_step(self._run.state.run_id, step, step.request, replayed)

    def _outcome(self, step: Turn | Call) -> Iterator[Event]:
        run_id = self._run.state.run_id
        replayed = step.done is not None and step.done < self._run.owner.opened_at
        if isinstance(step, Turn):
            if step.response:
                yield views.model_step(run_id, step, step.attempts[-1], replayed)
        elif (step.number, "ahead") not in self._told:
            yield from self._decision(step, replayed)
            yield self._typed(step, views.call_step(run_id, step, Phase.COMPLETED, replayed))

    def _typed(self, call: Call, step: Event) -> Event:
        """Give a child's answer the child's output type, which the journal does not know."""
        if isinstance(step, DelegateStep) and step.output and (child := self._run.child(call)):  # noqa: SIM102
            if output := child().output:
                with suppress(ToolError):
                    return msgspec.structs.replace(step, output=output.parse(step.output))
        return step


def cancellation(run_id: str, request: CancelRequested | None) -> RunCancelled:
    by, reason = (request.by, request.reason) if request else ("someone", None)
    return RunCancelled(
        f"Run {run_id!r} was cancelled by {by}{f' ({reason})' if reason else ''}. "
        "Follow it up with a new task, or fork it."
    )


def final_step(
    run_id: str, task: Task, output: OutputType | None, replayed: bool
) -> FinalStep[object]:
    """The answer of a task that has ended. Raises `RunCancelled` if it has none."""
    text = views.answer(task)
    if text is None:
        raise cancellation(run_id, task.cancel)
    try:
        value = output.parse(text) if output else text
    except ToolError as error:
        raise ConfigurationError(
            f"The recorded answer of run {run_id!r} does not fit the output type: {error}. Read it "
            "as text with store.load(), or use the type that it was made for."
        ) from None
    return views.final_step(run_id, task, value, replayed)
