"""Running tools: the intent is on disk before the effect, and the outcome right after it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress

from msgspec.structs import replace

from synaptum.engine.job import Event, Job
from synaptum.engine.outcomes import failed, finished
from synaptum.journal import views
from synaptum.journal.records import ToolFinished, ToolLost, ToolStarted
from synaptum.journal.state import Call
from synaptum.tools.results import to_result
from synaptum.values.errors import (
    ConfigurationError,
    JournalError,
    ProviderError,
    RunBusy,
    ToolError,
    UncertainEffect,
)
from synaptum.values.messages import ToolResult, text_of
from synaptum.values.steps import Phase
from synaptum.values.text import describe_error, mask_credentials, printable
from synaptum.values.verdicts import Risk

Outcome = ToolFinished | ToolLost

_log = logging.getLogger("synaptum.tools")


async def run_tools(job: Job, calls: list[Call]) -> AsyncGenerator[Event]:
    if not hasattr(job.shared.gateway, "invoke_tool"):  # After the intent, it would be unknown.
        raise ConfigurationError(
            f"{job.shared.gateway!r} has no invoke_tool, so it cannot run {calls[0].call.name}. "
            "Add it, or have a wrapper forward what it lacks through __getattr__."
        )
    for call in calls:
        yield views.call_step(job.state.run_id, call, Phase.ATTEMPTED)
    intents = [
        ToolStarted(
            call.number, call.is_under_way or bool(job.agent.tools[call.call.name].idempotent)
        )
        for call in calls
    ]
    if not await job.owner.intend(*intents):
        return
    if len(calls) == 1:
        await _alone(job, calls[0])
    else:
        await _together(job, calls)


async def _alone(job: Job, call: Call) -> None:
    try:
        outcome = await _invoke(job, call)
    except asyncio.CancelledError:
        if call.unknown:
            with suppress(JournalError, RunBusy):  # The intent alone says as much.
                await job.owner.write(ToolLost(call.number, "it was cancelled while running"))
        raise
    await _record(job, [outcome])


async def _together(job: Job, calls: list[Call]) -> None:
    tasks = [asyncio.ensure_future(_invoke(job, call)) for call in calls]
    running = set(tasks)
    try:
        while running:
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            # Losing a remote agent fails the run, but not before its siblings have their outcomes.
            ended = [task for task in done if not isinstance(task.exception(), ProviderError)]
            async with job.writing:
                await _record(job, sorted((task.result() for task in ended), key=lambda o: o.step))
        for task in tasks:
            task.result()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _invoke(job: Job, call: Call) -> Outcome:
    tool = job.agent.tools[call.call.name]
    ctx = job.context(call, job.cleared.pop(call.number))
    deadline = None if tool.timeout is None else asyncio.timeout(tool.timeout)
    try:
        if deadline is None:
            result = await job.gateway.invoke_tool(call.call, ctx)
        else:
            async with deadline:
                result = await job.gateway.invoke_tool(call.call, ctx)
        if not isinstance(result, ToolResult):
            raise TypeError(f"the gateway gave a {type(result).__name__}, not a ToolResult")
        if type(result.content) is not tuple:  # The journal would refuse it, after the effect.
            result = to_result(result.call_id, result)
        return finished(job, call, result.content, result.is_error)
    except ToolError as error:
        return failed(job, call, mask_credentials(str(error)) or "The tool did not do it.")
    except (Exception, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
            raise
        timed_out = deadline is not None and deadline.expired()
        problem = f"no result after {tool.timeout} s" if timed_out else describe_error(error)
        if call.is_delegation and isinstance(error, (RunBusy, JournalError)):
            raise
        if call.is_under_way and not isinstance(error, UncertainEffect):
            raise ProviderError(
                f"Contact with {tool.name} was lost: {problem}. Its task {call.remote_task} may "
                "still be going on. Resume the run to rejoin it."
            ) from error
        raised = type(error).__name__
        _report(job, call, error, problem)
    if tool.idempotent or tool.risk is Risk.READ:
        return replace(failed(job, call, f"{tool.name} failed: {problem}"), raised=raised)
    # Told that it failed, the model would simply ask again.
    return ToolLost(call.number, problem, raised)


def _report(job: Job, call: Call, error: BaseException, problem: str) -> None:
    """The model reads one line about an exception. The tool's author needs the traceback."""
    name, where = call.call.name, f"step {call.id} of run {job.state.run_id!r}"
    _log.error("The tool %s failed in %s: %s", name, where, printable(problem), exc_info=error)
    job.owner.observers.tell("raised", call.id, name, error)


def _mask_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info:
        text = logging.Formatter().formatException(record.exc_info)
        record.exc_text = printable(mask_credentials(text))
    return True


_log.addFilter(_mask_traceback)


def _is_being_cancelled() -> bool:
    """False when a tool merely let out the cancellation of some task of its own."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0


async def _record(job: Job, outcomes: list[Outcome]) -> None:
    try:
        await job.owner.write(*outcomes)
    except JournalError as error:
        results = ", ".join(
            f"{call.call.name} ({len(text_of(outcome.content or ())):,} characters)"
            for outcome in outcomes
            if isinstance(outcome, ToolFinished) and (call := job.state.call(outcome.step))
        )
        raise JournalError(
            f"{error} The outcome of {results or 'a tool'} could not be recorded, so when run "
            f"{job.state.run_id!r} is resumed it will count as interrupted.",
            transient=error.transient,
        ) from error
