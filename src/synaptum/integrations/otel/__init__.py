"""OpenTelemetry spans for runs, model calls and tools. It needs the `otel` extra."""

from synaptum.extending import missing_extra

try:
    from synaptum.integrations.otel.spans import instrument, uninstrument
except ImportError as error:
    raise missing_extra("otel") from error

__all__ = ["instrument", "uninstrument"]
