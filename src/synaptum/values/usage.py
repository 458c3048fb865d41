"""Token counts that keep "nobody measured it" apart from zero."""

from __future__ import annotations

from synaptum.values.messages import Value


class Usage(Value, frozen=True):
    """The tokens of one model call, or of several added up.

    A count is measured (a number), unmeasured (`None`) or estimated (a number, with `estimated`
    set). A sum is unmeasured wherever one of its terms is.

    Attributes:
        input: Everything the model read, cached tokens included, on every provider.
        output: Everything the model wrote, reasoning included.
        cache_read: The part of `input` that was served from a cache.
        cache_write: The part of `input` that was written to a cache.
        reasoning: The part of `output` that was reasoning.
        estimated: Whether any of the counts is an estimate.
        cache_write_1h: The part of `cache_write` that was billed as kept for an hour.
    """

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    estimated: bool = False
    cache_write_1h: int = 0

    def __add__(self, other: Usage) -> Usage:
        a, b = self, other
        return Usage(
            None if a.input is None or b.input is None else a.input + b.input,
            None if a.output is None or b.output is None else a.output + b.output,
            None if a.cache_read is None or b.cache_read is None else a.cache_read + b.cache_read,
            None
            if a.cache_write is None or b.cache_write is None
            else a.cache_write + b.cache_write,
            None if a.reasoning is None or b.reasoning is None else a.reasoning + b.reasoning,
            a.estimated or b.estimated,
            a.cache_write_1h + b.cache_write_1h,
        )


NO_USAGE = Usage(0, 0, 0, 0, 0)
"""The sum of no calls."""
