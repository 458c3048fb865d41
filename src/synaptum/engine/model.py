"""Performing a model step: its limits, its attempts and their retries."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import random
from collections.abc import AsyncGenerator

import msgspec

from synaptum.engine.job import Event, Job
from synaptum.engine.opening import prefix_for, prefix_record
from synaptum.journal import views
from synaptum.journal.records import ModelAnswered, ModelFailed, ModelStarted, Record
from synaptum.journal.state import Attempt, Call, Turn
from synaptum.values.deltas import Delta, Discard
from synaptum.values.errors import BadAnswer, ConfigurationError, LimitExceeded, ProviderError
from synaptum.values.limits import Limits
from synaptum.values.messages import Part, ToolCall
from synaptum.values.requests import ModelContext, Request, Response
from synaptum.values.text import describe_error
from synaptum.values.verdicts import Budget


async def ask_model(job: Job, _: list[Call]) -> AsyncGenerator[Event]:
    _check_limits(job)
    prefix = await _prefix(job)
    failures, fallback = 0, None
    while True:
        try:
            async for event in (attempt := _attempt(job, prefix, fallback)):
                yield event
            return
        except ProviderError as error:
            wait = _wait_before_retry(error, failures, job.agent.limits)
            failures += 1
            if wait is None:
                spare = getattr(job.gateway, "fallback", None)
                if fallback or not spare or not (error.retryable or _is_outage(error)):
                    raise
                failures, fallback, wait = 0, spare, 0
        finally:
            await attempt.aclose()
        await asyncio.sleep(wait)


def _check_limits(job: Job) -> None:
    state, task, limits = job.state, job.state.task, job.agent.limits
    if task.turns >= limits.max_steps:
        raise LimitExceeded(
            f"Run {state.run_id!r} has taken {task.turns} model turns with no answer. To go on, "
            f"resume it with Limits(max_steps=...) above {limits.max_steps}."
        )
    if task.faults > limits.max_corrections:
        raise BadAnswer(
            f"The model's reply was cut off or unusable {task.faults} times in a row. Raise "
            "Sampling(max_tokens=...), and resume with a higher Limits(max_corrections=...).",
            task.turn.response if task.turn else None,
        )
    for policy in job.agent.policies:
        if isinstance(policy, Budget) and state.tokens >= policy.tokens:
            raise LimitExceeded(
                f"Run {state.run_id!r} has spent {state.tokens:,} tokens of its budget of "
                f"{policy.tokens:,}. To go on, resume it with a larger budget."
            )


async def _prefix(job: Job) -> Request:
    state, turn = job.state, job.state.task.turn
    interrupted = turn and turn.response is None and turn.attempts[-1].error is None
    if job.agent.dynamic and interrupted and state.prefix:
        # The same request has the same key, so a provider that honours keys does not bill twice.
        return prefix_for(state, job.agent, state.prefix.system)
    return prefix_for(state, job.agent, await job.agent.system(job.deps))


async def _attempt(job: Job, prefix: Request, fallback: str | None) -> AsyncGenerator[Event]:
    """One call to the model. A failure is recorded and yielded, and then raised."""
    state, last = job.state, job.state.task.turn
    step = Turn(last.number if last and last.response is None else state.next_step)
    sent = prefix if fallback is None else msgspec.structs.replace(prefix, model=fallback)
    planned = Attempt(sent, state.history.messages, len(state.history.messages))
    yield views.model_step(state.run_id, step, planned)
    intent: list[Record] = [ModelStarted(step.number, fallback)]
    if change := prefix_record(state, prefix):
        intent.insert(0, change)
    if not await job.owner.intend(*intent):
        return
    ctx = ModelContext(
        run_id=state.run_id,
        step_id=step.id,
        agent=job.agent.name,
        position=state.outcomes,
        idempotency_key=state.key(step.id),
        fallback=fallback is not None,
    )
    turn = state.task.turn or step
    request, streamed, response = turn.attempts[-1].request(), False, None
    try:
        if job.streaming:
            async for item in (stream := _stream(job, request, ctx)):
                if isinstance(item, Delta):
                    streamed = True
                    yield msgspec.structs.replace(item, run_id=ctx.run_id, step_id=ctx.step_id)
                else:
                    response = item
        else:
            response = await job.gateway.invoke_model(request, ctx)
        response = _checked(response, step.number)
    except ConfigurationError:
        raise  # Nothing was asked of the model, so a script keeps its place.
    except Exception as error:
        await job.owner.write(ModelFailed(step.number, describe_error(error)))
        if streamed:
            yield Discard(run_id=ctx.run_id, step_id=ctx.step_id)
        yield views.model_step(state.run_id, turn, turn.attempts[-1])
        raise
    finally:
        if job.streaming:
            await stream.aclose()
    await job.owner.write(ModelAnswered(step.number, response))


async def _stream(
    job: Job, request: Request, ctx: ModelContext
) -> AsyncGenerator[Delta | Response]:
    stream = job.gateway.stream_model(request, ctx)
    try:
        async for item in stream:
            yield item
            if isinstance(item, Response):
                return
        raise ProviderError("The model's stream ended without a response.", retryable=True)
    finally:
        if close := getattr(stream, "aclose", None):
            await close()


def _checked(response: object, number: int) -> Response:
    """Give every call an id of its own, before it is journaled, so a resume sends the same."""
    if not isinstance(response, Response):
        raise ConfigurationError(
            f"The gateway answered with a {type(response).__name__}. It must return a Response."
        )
    parts: list[Part] = []
    taken, changed = {""}, False
    for index, part in enumerate(response.message.content):
        if isinstance(part, ToolCall):
            if part.id in taken:
                part, changed = msgspec.structs.replace(part, id=_call_id(number, index)), True
            taken.add(part.id)
        parts.append(part)
    if not changed:
        return response
    message = msgspec.structs.replace(response.message, content=tuple(parts))
    return msgspec.structs.replace(response, message=message)


def _call_id(number: int, index: int) -> str:
    """Nine letters and digits, the only form that every provider takes."""
    digest = hashlib.sha256(f"{number}/{index}".encode()).digest()
    return base64.b64encode(digest[:9], b"Aa").decode()[:9]


def _wait_before_retry(error: ProviderError, failures: int, limits: Limits) -> float | None:
    allowed = limits.max_retries if error.max_retries is None else error.max_retries
    if not error.retryable or failures >= min(allowed, limits.max_retries):
        return None
    backoff = 0.5 * 2.0 ** min(failures, 16) * random.uniform(0.5, 1.5)
    return min(backoff if error.retry_after is None else error.retry_after, limits.max_retry_wait)


def _is_outage(error: ProviderError) -> bool:
    """A spent quota or an unloaded model will not pass, but another model may still answer."""
    return error.status is not None and (error.status in (402, 429) or error.status >= 500)
