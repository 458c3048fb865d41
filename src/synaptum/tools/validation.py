"""Validating a model's JSON as a user's type, converting only where nothing is lost."""

from __future__ import annotations

import warnings
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import PydanticJsonSchemaWarning
from pydantic_core import ErrorDetails, to_json

from synaptum.tools.lossy import lossy_conversions
from synaptum.tools.schema import simplify, welcomes_unknown_fields
from synaptum.values.errors import ToolError
from synaptum.values.text import describe_error, mask_credentials, preview

_MOST_PROBLEMS = 10


class Validator:
    """A type's schema and its check. A misspelt field is an error, at any depth."""

    def __init__(self, annotation: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        with warnings.catch_warnings(action="ignore", category=PydanticJsonSchemaWarning):
            self.schema = simplify(self._adapter.json_schema())
        self._extra: Any = None if welcomes_unknown_fields(self.schema) else "forbid"

    def validate(self, value: Any) -> Any:
        """Convert JSON values, or raise `ToolError` with what the model should correct."""
        try:
            problems = [
                _problem(path, f"Input should be {wanted}", found)
                for path, wanted, found in lossy_conversions(value, self.schema)
            ]
            if not problems:
                return self._adapter.validate_json(msgspec.json.encode(value), extra=self._extra)
        except ValidationError as error:
            problems = [_describe(each) for each in error.errors()]
        except ToolError:
            raise
        except Exception as error:  # A user's own validator may raise anything.
            problems = [describe_error(error)]
        if len(problems) > _MOST_PROBLEMS:
            problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS} more"]
        raise ToolError("; ".join(problems))


def _describe(error: ErrorDetails) -> str:
    if error["type"] in ("missing", "missing_argument"):
        return f"{_place(error['loc'])}is required"
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"{_place(error['loc'])}is not a known name"
    return _problem(error["loc"], mask_credentials(error["msg"]), error["input"])


def _problem(path: tuple[Any, ...], message: str, found: Any) -> str:
    return f"{_place(path)}{preview(message, 300)} (got {preview(_as_json(found), 60)})"


def _as_json(value: Any) -> str:
    return to_json(value, serialize_unknown=True).decode()


def _place(path: tuple[Any, ...]) -> str:
    return preview(".".join(map(str, path))) + ": " if path else ""
