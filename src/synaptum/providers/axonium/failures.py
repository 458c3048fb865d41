"""Axonium's errors. They are told apart by the end of their `type`, not by their status."""

from __future__ import annotations

from collections.abc import Mapping

from synaptum.providers.failures import failure
from synaptum.providers.loose import mapping, string
from synaptum.values.errors import ProviderError

_RETRYABLE = {
    "rate-limit-exceeded-requests": True,
    "idempotency-in-progress": True,
    "backend-unavailable": True,
    "capacity-exhausted": True,
    "rate-limiting-unavailable": True,
    "upstream-unavailable": True,
    "upstream-error": True,
    "spend-cap-exceeded": False,
    "idempotency-key-reuse": False,
    "idempotency-response-not-retained": False,
    "model-not-loaded": False,
    "not-configured": False,
}


def axonium_failure(body: object, status: int, headers: Mapping[str, str]) -> ProviderError:
    problem = mapping(body)
    code = string(problem.get("type")).rstrip("/").rpartition("/")[2] or string(
        problem.get("error")
    )
    error = failure(problem | {"type": code} if code else body, status, headers)
    error.code = code or error.code
    error.retryable = _RETRYABLE.get(code, error.retryable)
    if code == "upstream-error":
        # The gateway has made its own attempts, and each may have reached a model.
        error.max_retries = 1
    return error
