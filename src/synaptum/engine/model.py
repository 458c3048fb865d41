"""Asking the model: the intent, the call, and its answer or failure."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator

import msgspec

from synaptum.engine.closing import closing
from synaptum.engine.fitting import after_overflow, fit
from synaptum.engine.job import Event, Job
from synaptum.engine.limits import check_limits
from synaptum.engine.opening import prefix_for, prefix_record
from synaptum.engine.replies import answered
from synaptum.engine.retrying import wait_to_retry
from synaptum.journal import views
from synaptum.journal.records import ModelFailed, ModelStarted, Record
from synaptum.journal.state import Call, Turn
from synaptum.values.deltas import Delta, Discard
from synaptum.values.errors import ConfigurationError, ContextOverflow, ProviderError
from synaptum.values.requests import ModelContext, Request, Response
from synaptum.values.text import describe_error

_log = logging.getLogger("synaptum")


async def ask_model(job: Job, _: list[Call]) -> AsyncGenerator[Event]:
    """One attempt. If it fails and may be retried, `decide` comes back here."""
    state, fallback = job.state, job.fallback
    await check_limits(job)
    prefix = await _prefix(job)
    summary = await fit(job, prefix)
    started = ModelStarted(state.number_for(summary), fallback, summary)
    planned = Turn(started.step, summary)
    yield views.model_step(state.run_id, planned, state.attempt(prefix, started))
    change = prefix_record(state, prefix)
    if not await job.owner.intend(*([change, started] if change else [started])):
        return
    turn, job.has_asked = state.task.turn or planned, True
    request, ctx = turn.attempts[-1].request(), _context(job, turn)
    streamed, response = False, None
    try:
        if job.shared.streaming and summary is None:
            async with closing(_stream(job, request, ctx)) as stream:
                async for item in stream:
                    if isinstance(item, Delta):
                        streamed = True
                        yield msgspec.structs.replace(item, run_id=ctx.run_id, step_id=ctx.step_id)
                    else:
                        response = item
        else:
            response = await job.gateway.invoke_model(request, ctx)
        record = answered(job.agent, turn.number, response)
    except ConfigurationError:
        raise  # Nothing was asked of the model, so a script keeps its place.
    except Exception as error:
        overflow = isinstance(error, ContextOverflow)
        shrinking: list[Record] = after_overflow(job) if overflow else []
        await job.owner.write(ModelFailed(turn.number, describe_error(error), overflow), *shrinking)
        if streamed:
            yield Discard(run_id=ctx.run_id, step_id=ctx.step_id)
        yield views.model_step(state.run_id, turn, turn.attempts[-1])
        if not shrinking and not await wait_to_retry(job, error):
            raise
        return
    _warn_if_truncated(job, turn, record.response)
    await job.owner.write(record)
    job.failures, job.fallback = 0, None


async def _prefix(job: Job) -> Request:
    state, agent, turn = job.state, job.agent, job.state.task.turn
    if agent.instructions is None:
        # Once it is journaled, the run's own copy serves, and compares with itself at no cost.
        if state.prefix is None or not job.has_asked:
            return prefix_for(state, agent, agent.prefix.system)
        return state.prefix
    if turn and turn.response is None and state.task.failure is None and state.prefix:
        # The same request has the same key, so a provider that honours keys does not bill twice.
        return prefix_for(state, agent, state.prefix.system)
    return prefix_for(state, agent, await agent.instructions(job.shared.deps))


def _context(job: Job, turn: Turn) -> ModelContext:
    state = job.state
    return ModelContext(
        run_id=state.run_id,
        step_id=turn.id,
        agent=job.agent.name,
        position=state.outcomes,
        overflows=state.all_overflows,
        idempotency_key=state.key(turn.id),
        fallback=job.fallback is not None,
        summary=turn.summary is not None,
    )


async def _stream(
    job: Job, request: Request, ctx: ModelContext
) -> AsyncGenerator[Delta | Response]:
    async with closing(job.gateway.stream_model(request, ctx)) as stream:
        async for item in stream:
            yield item
            if isinstance(item, Response):
                return
    raise ProviderError("The model's stream ended without a response.", retryable=True)


def _warn_if_truncated(job: Job, turn: Turn, response: Response) -> None:
    """Some servers drop what does not fit, and answer as if all were well."""
    last, now, count = job.state.last_measured, turn.attempts[-1], response.usage.input
    if last and count is not None and turn.summary is None and not now.is_edited:
        before, tokens = last
        if count < 0.9 * tokens and now.chars > before.chars and now.prefix == before.prefix:
            _log.warning(
                "The request of step %s grew, but its input fell from %d tokens to %d. The server "
                "may be dropping what does not fit: set Compaction(window=...), or enlarge it.",
                *(turn.id, tokens, count),
            )
