"""Whether a failed model call is made again, when, and to which model."""

from __future__ import annotations

import asyncio
import random

from synaptum.engine.job import Job
from synaptum.values.errors import ProviderError
from synaptum.values.limits import Limits


async def wait_to_retry(job: Job, error: Exception) -> bool:
    """Back off or switch to the fallback, or else return False: there is to be no other attempt."""
    if not isinstance(error, ProviderError):
        return False
    wait = _wait_before_retry(error, job.failures, job.agent.limits)
    if wait is not None:
        job.failures += 1
        await asyncio.sleep(wait)
        return True
    spare = getattr(job.gateway, "fallback", None)
    has_spare = spare and isinstance(spare, str) and not job.fallback
    if not has_spare or not (error.retryable or _is_outage(error)):
        return False
    job.failures, job.fallback = 0, spare
    return True


def _wait_before_retry(error: ProviderError, failures: int, limits: Limits) -> float | None:
    allowed = limits.max_retries if error.max_retries is None else error.max_retries
    if not error.retryable or failures >= min(allowed, limits.max_retries):
        return None
    backoff = 0.5 * 2.0 ** min(failures, 16) * random.uniform(0.5, 1.5)
    return min(backoff if error.retry_after is None else error.retry_after, limits.max_retry_wait)


def _is_outage(error: ProviderError) -> bool:
    """A spent quota or an unloaded model will not pass, but another model may still answer."""
    return error.status is not None and (error.status in (402, 429) or error.status >= 500)
