"""Carrying a trace from one process to the next, while tracing is on. Baggage stays behind."""

from __future__ import annotations

from collections.abc import Mapping

from synaptum.engine import watching


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    if watching.begin is not None:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def continue_trace(headers: Mapping[str, str]) -> None:
    """For the rest of the calling task, whose context ends with it."""
    if watching.begin is not None:
        from opentelemetry import context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        context.attach(TraceContextTextMapPropagator().extract(headers))
