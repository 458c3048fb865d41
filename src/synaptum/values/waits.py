"""A tool's `Wait`, in the form that a journal keeps."""

from __future__ import annotations

from typing import Any

from synaptum.values.messages import ToolResult, Value


class WaitTerms(Value, frozen=True):
    """What a call waits for, and until when.

    Attributes:
        reason: What it waits for, in words.
        schema: The JSON Schema that an answer must fit.
        seconds: How long it waits, or `None` for no deadline.
        otherwise: The result if the deadline passes.
        type_name: The name of the type that the schema came from.
    """

    reason: str
    schema: dict[str, Any]
    seconds: float | None = None
    otherwise: Any = None
    type_name: str | None = None


class WaitResult(ToolResult, frozen=True):
    """How a `Wait` passes through a gateway, which is promised a `ToolResult`.

    Attributes:
        terms: What the call waits for.
    """

    terms: WaitTerms | None = None


class JsonResult(ToolResult, frozen=True):
    """A result whose text is a value written as JSON, so that a workflow can read it back."""
