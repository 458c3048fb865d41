"""Finding the conversions that pydantic would make, and that would change a value's meaning.

It reads `true` as 1, "NaN" as a number, and "20260131" as a moment in 1970.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

from synaptum.tools.schema import Schema, options_of, schema_at

_MOMENTS = ("date", "date-time", "time")
_DIGITS = re.compile(r"\s*[+-]?[\d.]+\s*")


def lossy_conversions(value: Any, schema: Schema) -> list[tuple[tuple[Any, ...], str, Any]]:
    """Where each one is, what belongs there, and the value that was found."""
    return list(_walk(value, [schema], schema, ()))


def _walk(
    value: Any, schemas: list[Any], root: Schema, path: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], str, Any]]:
    options = [option for schema in schemas for option in options_of(schema, root)]
    if not options or any("type" not in option for option in options):
        return  # Anything goes here.
    if isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = [found for option in options if (found := schema_at(option, key)) is not None]
            yield from _walk(item, inner, root, (*path, key))
    elif wanted := _misread(value, options):
        yield path, wanted, value


def _misread(value: Any, options: list[Schema]) -> str | None:
    types = [option["type"] for option in options]
    if isinstance(value, bool):
        numeric = "integer" in types or "number" in types
        return "a number" if numeric and "boolean" not in types else None
    if isinstance(value, str) and "number" in types and "string" not in types:
        return "a finite number" if _is_not_finite(value) else None
    if all(option.get("format") in _MOMENTS for option in options) and _DIGITS.fullmatch(
        str(value)
    ):
        return f"a {options[0]['format']} in ISO 8601 form, with its separators"
    return None


def _is_not_finite(text: str) -> bool:
    try:
        return not math.isfinite(float(text))
    except ValueError:
        return False
