"""Validating a model's JSON as a user's type, converting only where nothing is lost."""

from __future__ import annotations

import warnings
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import PydanticJsonSchemaWarning
from pydantic_core import ErrorDetails, to_json

from synaptum.tools.schema import simplify, welcomes_unknown_fields
from synaptum.values.errors import ToolError
from synaptum.values.text import describe_error, mask_credentials, preview

_MOST_PROBLEMS = 10
_NUMBERS = ("int_type", "float_type", "decimal_type", "time_delta_type", "enum")
_MOMENTS = ("date_type", "datetime_type", "time_type")


class Validator:
    """A type's schema and its check. A misspelt field is an error, at any depth."""

    def __init__(self, annotation: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        with warnings.catch_warnings(action="ignore", category=PydanticJsonSchemaWarning):
            self.schema = simplify(self._adapter.json_schema())
        self._forbid = not welcomes_unknown_fields(self.schema)

    def validate(self, json: str | bytes) -> Any:
        """Return the value, or raise `ToolError` with what the model should correct."""
        try:
            return self._strict_then_lax(json)
        except ValidationError as error:
            raise _refusal(error.errors()) from None
        except ToolError:
            raise
        except Exception as error:  # A user's own validator may raise anything.
            raise ToolError(describe_error(error)) from error

    def _strict_then_lax(self, json: str | bytes) -> Any:
        extra: Any = "forbid" if self._forbid else None
        try:
            return self._adapter.validate_json(json, strict=True, extra=extra)
        except ValidationError as error:
            if lossy := [problem for problem in error.errors() if _would_be_lossy(problem)]:
                raise _refusal(lossy) from None
        return self._adapter.validate_json(json, extra=extra)


def _would_be_lossy(problem: ErrorDetails) -> bool:
    """Lax mode reads `true` as 1, "NaN" as a number, and 20260131 as a moment in 1970."""
    kind, value = problem["type"], problem["input"]
    if kind in _NUMBERS and isinstance(value, bool):
        return True
    if kind == "float_type" and isinstance(value, str):
        return value.strip().lower().lstrip("+-") in ("nan", "inf", "infinity")
    if kind.removesuffix("_parsing") + "_type" in _MOMENTS and isinstance(value, str):
        return value.strip().replace(".", "", 1).isdigit()
    return kind in _MOMENTS and isinstance(value, (int, float))


def _refusal(problems: list[ErrorDetails]) -> ToolError:
    lines = [_describe(problem) for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"and {len(problems) - _MOST_PROBLEMS} more")
    return ToolError("; ".join(lines))


def _describe(problem: ErrorDetails) -> str:
    where = preview(".".join(map(str, problem["loc"])))
    if problem["type"] in ("missing", "missing_argument"):
        what = "is required"
    elif problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        what = "is not a known name"
    else:
        got = to_json(problem["input"], serialize_unknown=True).decode()
        what = f"{preview(mask_credentials(problem['msg']), 300)} (got {preview(got, 60)})"
    return f"{where}: {what}" if where else what
