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
        task, run_id, opened_at = self._task, self._run.state.run_id, self._run.owner.opened_at
        steps = task.chosen or task.steps
        while self._next < len(steps):
            step = steps[self._next]
            if task.chosen and self._is_new(step, "made"):
                self._next += 1
                continue
            replayed = step.done is not None and step.done < opened_at
            if isinstance(step, Call) and step.decision and self._is_new(step, "decision"):
                assert step.request is not None
                yield views.approval_step(run_id, step, step.request, replayed)
            if step.done is None and task.end is None:
                return
            self._next += 1
            if isinstance(step, Turn):
                if step.response:
                    yield views.model_step(run_id, step, step.attempts[-1], replayed)
            elif not self._told or self._is_new(step, "result"):
                yield self._result(step)

    def open_questions(self) -> Iterator[Event]:
        """What a run that is about to be suspended waits for."""
        run_id, calls = self._run.state.run_id, self._run.state.calls
        parked = self._run.local.parked.values()
        asks = any(each.kind == "wait" for child in parked for each in child.pending)
        if asks or any(call.awaits_answer for call in calls):  # Later calls have gone ahead.
            for call in (call for call in calls if call.result and not self._task.chosen):
                if call.request and call.decision and self._is_new(call, "decision"):
                    yield views.approval_step(run_id, call, call.request, self._is_replayed(call))
                if call.number >= self._task.steps[self._next].number and self._is_new(
                    call, "result"
                ):
                    yield self._result(call)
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

    def _is_new(self, call: Turn | Call, what: str) -> bool:
        is_new = (call.number, what) not in self._told
        self._told.add((call.number, what))
        return is_new

    def _is_replayed(self, call: Call) -> bool:
        return call.done is not None and call.done < self._run.owner.opened_at

    def _result(self, call: Call) -> Event:
        """A child's answer gets the child's output type, which the journal does not know."""
        run = self._run
        step = views.call_step(run.state.run_id, call, Phase.COMPLETED, self._is_replayed(call))
        child = run.child(call) if isinstance(step, DelegateStep) and step.output else None
        if child and (output := child().output):
            with suppress(ToolError):
                return msgspec.structs.replace(step, output=output.parse(step.output))  # type: ignore[union-attr]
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
