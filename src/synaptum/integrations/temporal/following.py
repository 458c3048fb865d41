"""A task's steps, read from the journal while a worker writes them."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Iterable, Iterator
from typing import Any

import msgspec

from synaptum import (
    ConfigurationError,
    DelegateStep,
    FinalStep,
    JournalError,
    Phase,
    RunCancelled,
    RunState,
    Status,
    SynaptumError,
    ToolError,
)
from synaptum.engine.spec import OutputType
from synaptum.stores import Checkpointer
from synaptum.values.steps import AnyStep

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0


async def follow(
    store: Checkpointer,
    run_id: str,
    message_id: str | None,
    output: OutputType | None,
    is_supervised: Callable[[], Awaitable[bool]],
) -> AsyncGenerator[AnyStep]:
    run, pause, told = await store.load(run_id), _SHORTEST_PAUSE, set[Hashable]()
    index = _task_index(run, message_id)
    while True:
        for key, step in _keyed(_with_children(run, run.tasks[index].steps)):
            if isinstance(step, FinalStep):
                yield _typed(step, output)
                return
            if key not in told:
                told.add(key)
                pause = _SHORTEST_PAUSE
                yield step
        if run._state.tasks[index].end is not None:
            raise _cancelled(run, index)
        # A run that was submitted again looks stopped until a worker gets to it.
        if run.status in (Status.FAILED, Status.CANCELLED) and not await is_supervised():
            before, run = run, await store.load(run_id)
            if (run.status, run.updated_at) == (before.status, before.updated_at):
                raise _cancelled(run, index) if run.status is Status.CANCELLED else _failed(run)
            continue
        await asyncio.sleep(pause)
        started = time.monotonic()
        run = await _reload(store, run)
        # Each look reads the whole journal, so a long run is looked at less often.
        pause = max(min(1.5 * pause, _LONGEST_PAUSE), 5 * (time.monotonic() - started))


async def _reload(store: Checkpointer, run: RunState) -> RunState:
    """The run outlasts an outage, so whoever awaits it should too."""
    try:
        return await store.load(run.run_id)
    except JournalError as error:
        if not error.transient:
            raise
        return run


def _task_index(run: RunState, message_id: str | None) -> int:
    ids = [task.message_id for task in run.tasks]
    if message_id is None:
        return len(ids) - 1
    if message_id not in ids:
        raise ConfigurationError(
            f"Run {run.run_id!r} has no message {message_id!r}. Submit it first, or check the id."
        )
    return ids.index(message_id)


def _with_children(run: RunState, steps: Iterable[AnyStep]) -> Iterator[AnyStep]:
    """As in a run of one's own, a sub-agent's steps come before its result, and hold no answer."""
    for step in steps:
        child = run.children.get(step.step_id) if isinstance(step, DelegateStep) else None
        own = [each for each in child.steps if not isinstance(each, FinalStep)] if child else []
        below = _with_children(child, own) if child else ()
        yield from (*below, step) if step.phase is Phase.COMPLETED else (step, *below)


def _keyed(steps: Iterable[AnyStep]) -> Iterator[tuple[Hashable, AnyStep]]:
    """Each attempt at a step, and each phase of that attempt, has a key of its own."""
    seen: Counter[Hashable] = Counter()
    for step in steps:
        seen[name := (type(step).__name__, step.run_id, step.step_id)] += 1
        yield (name, getattr(step, "attempts", seen[name]), step.phase), step


def _typed(step: FinalStep[Any], output: OutputType | None) -> FinalStep[Any]:
    try:
        return msgspec.structs.replace(step, output=output.parse(step.output)) if output else step
    except ToolError as error:
        raise ConfigurationError(
            f"The answer of run {step.run_id!r} does not fit `output`: {error}. Give the type "
            "that the worker's agent has, or none to get the text."
        ) from None


def _cancelled(run: RunState, index: int) -> RunCancelled:
    return RunCancelled(f"Run {run.run_id!r} was cancelled by {run.tasks[index].cancelled_by}.")


def _failed(run: RunState) -> SynaptumError:
    return SynaptumError(
        f"Run {run.run_id!r} failed on its worker, and goes on if it is submitted again. "
        f"{run.error}"
    )
