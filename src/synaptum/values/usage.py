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
    """

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    estimated: bool = False

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            _add(self.input, other.input),
            _add(self.output, other.output),
            _add(self.cache_read, other.cache_read),
            _add(self.cache_write, other.cache_write),
            _add(self.reasoning, other.reasoning),
            self.estimated or other.estimated,
        )


NO_USAGE = Usage(0, 0, 0, 0, 0)
"""The sum of no calls."""


def _add(a: int | None, b: int | None) -> int | None:
    return None if a is None or b is None else a + b
