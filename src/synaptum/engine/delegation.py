"""Running sub-agents. Each is a run of its own, driven by the same loop inside its parent's step.

Children that run side by side are each asked for one event at a time, and a step starts only
when its `ATTEMPTED` has been consumed. So none starts new work while the parent is parked.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import msgspec

from synaptum.engine.closing import close, closing
from synaptum.engine.job import Blueprint, Event, Job, Order
from synaptum.engine.outcomes import failed, finished
from synaptum.engine.waiting import new_requests
from synaptum.journal import views
from synaptum.journal.codec import encode
from synaptum.journal.records import CancelRequested, ToolStarted, inbox_key
from synaptum.journal.state import Call, State
from synaptum.journal.tree import child_id
from synaptum.values.errors import (
    BadAnswer,
    ContextOverflow,
    LimitExceeded,
    RunCancelled,
    RunNotFound,
    Suspended,
    UncertainEffect,
)
from synaptum.values.messages import Text
from synaptum.values.steps import FinalStep, Phase, Status, ToolStep

_LEAVING = "the consumer left the loop"


@dataclass(eq=False)
class _Child:
    call: Call
    run_id: str
    events: AsyncGenerator[Event]
    last: Event | None = None


async def delegate(job: Job, calls: list[Call]) -> AsyncGenerator[Event]:
    if job.state.task.cancel:
        calls = await _pass_on_cancellation(job, calls)
    else:
        for call in calls:
            yield views.call_step(job.state.run_id, call, Phase.ATTEMPTED)
        intents = [ToolStarted(call.number, True) for call in calls if not call.in_flight]
        if not await job.owner.intend(*intents):
            return
    stops: list[Exception] = []
    async with closing(_side_by_side(job, [_child(job, call) for call in calls], stops)) as events:
        async for event in events:
            yield event
    for error in stops:
        if not isinstance(error, Suspended):
            raise error
    if stops:
        for event in new_requests(job):
            yield event
        await _suspend(job, stops)


def _child(job: Job, call: Call) -> _Child:
    run_id = child_id(job.state.run_id, call.id)
    brief = job.cleared.pop(call.number, {}).get("brief")
    content = None if brief is None else (Text(brief),)
    order = Order(run_id=run_id, content=content, nonce=job.state.key(call.id))
    # Winding a child up takes no agent, so a deploy cannot leave one that is impossible to cancel.
    make = job.agent.delegates.get(call.call.name)
    agent = make() if make else Blueprint(name=call.call.name)
    return _Child(call, run_id, job.shared.drive(agent, order, job.shared, job))


async def _side_by_side(
    job: Job, children: list[_Child], stops: list[Exception]
) -> AsyncGenerator[Event]:
    """Merge the children's events. One that stops does not stop its siblings."""
    asking = {asyncio.ensure_future(_next(child)): child for child in children}
    gently = False
    try:
        while asking:
            await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
            task = next(task for task in asking if task.done())
            child, event = asking.pop(task), task.result()
            if isinstance(event, (FinalStep, Exception)):
                await _end(job, child, event, stops)
                continue
            if child.last is None:
                await _catch_up_on_cancellation(job, child)
            child.last = event
            yield event
            asking[asyncio.ensure_future(_next(child))] = child
    except BaseException as error:
        gently = not isinstance(error, asyncio.CancelledError) or _LEAVING in error.args
        raise
    finally:
        await _leave(children, asking, gently)


async def _next(child: _Child) -> Event | Exception:
    try:
        return await anext(child.events)
    except Exception as error:
        return error


async def _leave(
    children: list[_Child], asking: dict[asyncio.Task[Event | Exception], _Child], gently: bool
) -> None:
    """Leaving the loop must not make an effect unknown, so a tool in flight may finish."""
    for task, child in asking.items():
        in_tool = isinstance(child.last, ToolStep) and child.last.phase is Phase.ATTEMPTED
        if not (gently and in_tool and child.last and child.last.run_id == child.run_id):
            task.cancel(_LEAVING if gently else None)
    # A child that fails to close must not leave its siblings' runs claimed.
    async with AsyncExitStack() as stack:
        for child in children:
            stack.push_async_callback(close, child.events)
        await asyncio.gather(*asking, return_exceptions=True)


async def _end(
    job: Job, child: _Child, outcome: FinalStep[object] | Exception, stops: list[Exception]
) -> None:
    is_its_own = isinstance(outcome, (BadAnswer, ContextOverflow, RunCancelled)) or (
        isinstance(outcome, LimitExceeded) and outcome.run_id == child.run_id
    )
    if isinstance(outcome, Exception) and not is_its_own:
        stops.append(outcome)
        return
    if isinstance(outcome, FinalStep):
        task = job.shared.states[child.run_id].task
        record, usage = finished(job, child.call, (Text(views.answer(task) or ""),)), task.usage
    else:
        # It may have left children of its own halfway, with their usage and their effects.
        tree = await job.shared.store.load(child.run_id)
        if unknown := tuple(each for each in tree.pending if each.kind == "effect"):
            stops.append(UncertainEffect(f"{outcome} An effect under it is unsettled.", unknown))
            return
        record, usage = failed(job, child.call, _no_answer(tree._state, outcome)), tree.usage
    await job.owner.write(msgspec.structs.replace(record, usage=usage))


def _no_answer(state: State, error: Exception) -> str:
    # The model may well delegate again, so it is told what has been done already.
    ran = [step.call.name for step in state.steps if isinstance(step, Call) and step.attempts]
    done = f"It had run: {', '.join(dict.fromkeys(ran))}." if ran else "It had run no tool."
    # With no run id in it, the parent's requests are the same in every run.
    why = str(error).replace(f"Run {state.run_id!r}", "It").replace(f"run {state.run_id!r}", "it")
    return f"{state.agent} gave no answer. {why.split('. ')[0].rstrip('.')}. {done}"


async def _suspend(job: Job, stops: list[Exception]) -> None:
    uncertain = any(isinstance(error, UncertainEffect) for error in stops)
    if await job.owner.write_unless_news(status=Status.UNCERTAIN if uncertain else Status.WAITING):
        theirs = [each for error in stops if isinstance(error, Suspended) for each in error.pending]
        asked = (*theirs, *views.pending(job.state, False, time.time()))
        message = " ".join(map(str, stops))
        raise UncertainEffect(message, asked) if uncertain else Suspended(message, asked)


async def _catch_up_on_cancellation(job: Job, child: _Child) -> None:
    """Whoever cancelled the tree just before this child was created could not tell it."""
    await job.owner.write_unless_news()
    if job.state.task.cancel:
        await _tell(job, child.call)


async def _pass_on_cancellation(job: Job, calls: list[Call]) -> list[Call]:
    """Returns the calls whose children exist, and so have to be wound up."""
    started = []
    for call in calls:
        job.cleared.pop(call.number, None)
        if await _tell(job, call):
            started.append(call)
        else:
            await job.owner.write(failed(job, call, "Not run: the task was cancelled."))
    return started


async def _tell(job: Job, call: Call) -> bool:
    cancel = job.state.task.cancel
    assert cancel is not None
    request = CancelRequested(0, cancel.by, cancel.reason, at=cancel.at)
    with suppress(RunNotFound):
        run_id = child_id(job.state.run_id, call.id)
        await job.owner.store.post(run_id, inbox_key(request), encode(request))
        return True
    return False
