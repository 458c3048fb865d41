"""A tool's `Wait`, in the form that a journal keeps."""

from __future__ import annotations

from typing import Any

from synaptum.values.messages import ToolResult, Value


class WaitTerms(Value, frozen=True):
    """`schema` is what an answer must fit, and `type_name` the name of the type that it came from.

    After `seconds`, the result is `otherwise`.
    """

    reason: str
    schema: dict[str, Any]
    seconds: float | None = None
    otherwise: Any = None
    type_name: str | None = None


class WaitResult(ToolResult, frozen=True):
    """How a `Wait` passes through a gateway, which is promised a `ToolResult`."""

    terms: WaitTerms | None = None


class JsonResult(ToolResult, frozen=True):
    """A result whose text is a value written as JSON, so that a workflow can read it back."""
