"""The ways in which a history is shortened. They are journaled, with every word that they add."""

from __future__ import annotations

from synaptum.context.cap import Cut
from synaptum.values.messages import Value


class Mask(Value, frozen=True, tag="mask"):
    """Replace the oldest `count` large results with `notice`, which has {step} and {chars}."""

    count: int
    notice: str


class Recut(Value, frozen=True, tag="recut"):
    """Cut results shorter, by step id."""

    cuts: dict[str, Cut]


class DropFiles(Value, frozen=True, tag="drop_files"):
    """Replace each picture and document in these steps' results with `notice`, which has {type}."""

    steps: tuple[str, ...]
    notice: str


class Aim(Value, frozen=True, tag="aim"):
    """The history is to get down to `chars` before the model is asked again."""

    chars: int


class Summary(Value, frozen=True):
    """Replace the first `count` messages, but for the task, with `notice` and a model's summary.

    The model is given `instructions` and a transcript of `max_transcript` characters at most, and
    what it writes is kept up to `max_chars`.
    """

    count: int
    instructions: str
    notice: str
    max_transcript: int
    max_chars: int


Edit = Mask | Recut | DropFiles | Aim
