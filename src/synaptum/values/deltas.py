"""News of a step in progress. It is not journaled; the step's outcome is."""

from __future__ import annotations

from synaptum.values.messages import Value


class Delta(Value, frozen=True, kw_only=True):
    """A piece of the step that `run_id` and `step_id` name. Providers leave both empty."""

    run_id: str = ""
    step_id: str = ""


class TextDelta(Delta, frozen=True):
    """More of the answer's text.

    Attributes:
        text: The new piece.
    """

    text: str


class ReasoningDelta(Delta, frozen=True):
    """More of the model's reasoning.

    Attributes:
        text: The new piece.
    """

    text: str


class ToolCallDelta(Delta, frozen=True):
    """More of the JSON arguments of the reply's call number `index`, counted from 0.

    Attributes:
        index: Which of the reply's calls it belongs to.
        name: The name of that call's tool.
        arguments: The new piece of text.
    """

    index: int
    name: str
    arguments: str


class Discard(Delta, frozen=True):
    """Drop the deltas of this step that you have: that attempt failed, or its answer is void."""


class Progress(Delta, frozen=True):
    """What a running tool reported through `ctx.progress`.

    Attributes:
        text: The report.
    """

    text: str
