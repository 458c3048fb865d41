"""The loop. Resuming is folding the journal, so there is no separate path for a replay."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from types import AsyncGeneratorType

from synaptum.engine import admission, delegation, finish, gate, model, suspend, tool_calls
from synaptum.engine.active import ActiveRun, RunTree, Stopped
from synaptum.engine.cleanup import close
from synaptum.engine.decide import Action, decide
from synaptum.engine.in_flight import LEAVING, Event
from synaptum.engine.owner import Owner
from synaptum.engine.program import Program
from synaptum.engine.reporter import Reporter
from synaptum.engine.spec import AgentSpec, RunRequest
from synaptum.journal.state import Call, Task
from synaptum.stores.base import YIELD_EVERY
from synaptum.values.errors import RunCancelled
from synaptum.values.steps import FinalStep, Step

Performer = Callable[[ActiveRun, list[Call]], AsyncGenerator[Event] | Awaitable[None]]

_PERFORMERS: dict[Action, Performer] = {
    Action.ASK_MODEL: model.ask_model,
    Action.READ_STEERING: model.read_steering,
    Action.CONCLUDE: finish.conclude,
    Action.GATE: gate.gate,
    Action.RUN_TOOLS: tool_calls.run_tools,
    Action.DELEGATE: delegation.delegate,
    Action.AWAIT: tool_calls.await_calls,
    Action.RECOVER: suspend.recover,
    Action.DELIVER: suspend.deliver,
    Action.EXPIRE: suspend.expire,
    Action.SUSPEND: suspend.suspend,
    Action.DROP: finish.drop,
    Action.CANCEL: finish.cancel,
}
# These store what is being held before they call any code of the user's. For the rest, we do.
_MAY_SHARE_A_COMMIT = {Action.ASK_MODEL, Action.GATE, Action.RUN_TOOLS, Action.CONCLUDE}


async def drive(
    agent: AgentSpec,
    request: RunRequest,
    tree: RunTree,
    parent: ActiveRun | None = None,
    loaded: Owner | None = None,
) -> AsyncGenerator[Event]:
    """Own a run for as long as it is iterated. A runner may have `loaded` it already."""
    task = None
    while task is None:  # A task that was cancelled while nobody ran it is wound up first.
        owner, run = loaded or await admission.claim(tree.store, request), None
        try:
            if loaded is None:
                owner.on_write = tree.listener.recorded if tree.listener else None
                await owner.load(agent.name, parent.owner if parent else None)
            run, loaded, owner.consumer = ActiveRun(agent, owner, tree, parent), None, tree.consumer
            task = await admission.open_task(run, request)
            if task is None:
                with suppress(RunCancelled):
                    async for _ in _work(run, run.state.task):
                        pass
            else:
                owner.work = _work(run, task)
                async for event in owner.work:
                    if owner.observers:
                        _tell_observers(owner, event)
                    owner.pause()
                    yield event
                    owner.go_on()
        except BaseException as error:
            await owner.leave(error)
            raise
        finally:
            if run is not None:
                run.close()
        await owner.leave(None)


def _tell_observers(owner: Owner, event: Event) -> None:
    if isinstance(event, Step) and event.run_id == owner.claim.run_id:
        owner.observers.tell("step", event)
        if isinstance(event, FinalStep):  # The consumer may never ask for more.
            owner.observers.end(None)


async def _work(run: ActiveRun, task: Task) -> AsyncGenerator[Event]:
    owner, local, consumer = run.owner, run.local, run.tree.consumer
    reporter, actions, may_cancel = Reporter(run, task), 0, not task.cancel
    if task.end is None:
        _prepare(run)
    try:
        while True:
            run.is_quiet = not (consumer.wants_steps or owner.observers)
            if not run.is_quiet and (run.program or not local.running):
                for step in reporter.completed():
                    yield step
                    actions += 1
                    if actions % YIELD_EVERY == 0:  # A replay awaits nothing, and holds the loop.
                        await asyncio.sleep(0)
            if task.end is not None:
                break
            if run.program is not None:
                await run.program.catch_up()
                if not run.is_quiet and reporter.has_more:
                    continue
            action, calls = _next_action(run)
            if action not in _MAY_SHARE_A_COMMIT:
                if owner.unsaved:
                    await owner.write()
                if action is Action.SUSPEND and not run.is_quiet:
                    for step in reporter.open_questions():
                        yield step
            work = _PERFORMERS[action](run, calls)
            if isinstance(work, AsyncGeneratorType):
                try:
                    async for event in work:
                        yield event
                except GeneratorExit:
                    await close(work)
                    raise
            else:
                await work  # type: ignore[misc]
    except BaseException as error:
        await _stop(run, error)
        if isinstance(error, Exception):
            await finish.record_failure(owner, error, may_cancel=may_cancel)
        raise
    await _stop(run, None)
    final = reporter.final()
    if run.parent is None:
        run.tree.consumer.final = final
    yield final


def _prepare(run: ActiveRun) -> None:
    if run.owner.observers:
        run.gateway = run.owner.observers.wrap(run.gateway)
    # A cancelled workflow is wound up without its code, so that no deploy can prevent that.
    if run.agent.code is not None and not run.state.task.cancel:
        default = getattr(run.tree.gateway, "model", None)
        wake, deps = run.in_flight.wake, run.tree.deps
        run.program = Program(run.agent, run.owner, run.local, wake, deps, default)


def _next_action(run: ActiveRun) -> tuple[Action, list[Call]]:
    action, calls = decide(run.state, run.local, run.agent.overlapping, run.clock.time())
    if run.tree.is_stopping:
        if not run.local.running:
            raise Stopped
        action = Action.AWAIT
    return action, calls


async def _stop(run: ActiveRun, error: BaseException | None) -> None:
    """Only cancelling the run's own task cuts a tool short, which makes its effect unknown."""
    try:
        if run.local.running:
            is_cancelled = isinstance(error, asyncio.CancelledError) and LEAVING not in error.args
            await run.in_flight.close(gently=not is_cancelled)
    finally:
        if run.program is not None:
            await run.program.close()
        run.close()
