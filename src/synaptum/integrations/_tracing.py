"""Carrying a trace from one process to the next, while tracing is on. Baggage stays behind."""

from __future__ import annotations

from collections.abc import Mapping

enabled = False
"""Set by `otel.instrument`."""


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    if enabled:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def trace_of(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that `continue_trace` needs. The others may hold credentials."""
    names = ("traceparent", "tracestate") if enabled else ()
    return {name: headers[name] for name in names if name in headers}


def continue_trace(headers: Mapping[str, str]) -> None:
    """For the rest of the calling task, whose context ends with it."""
    if enabled:
        from opentelemetry import context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        context.attach(TraceContextTextMapPropagator().extract(headers))
