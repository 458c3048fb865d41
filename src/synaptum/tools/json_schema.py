"""Checking a value against a JSON Schema, where there is no Python type to check it with."""

from __future__ import annotations

from datetime import datetime
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from synaptum.values.text import preview

if TYPE_CHECKING:
    from jsonschema import FormatChecker, ValidationError

_MOST_PROBLEMS = 10


def misfit(value: object, schema: dict[str, Any]) -> str | None:
    """What is wrong with a JSON value, if anything."""
    from jsonschema import Draft202012Validator  # Slow to import, and seldom needed.
    from referencing import Registry

    # An empty registry, or jsonschema would fetch any URL that it found in a `$ref`.
    validator = Draft202012Validator(schema, registry=Registry(), format_checker=_formats())
    errors = islice(validator.iter_errors(value), _MOST_PROBLEMS)
    return "; ".join(map(_describe, errors)) or None


@cache
def _formats() -> FormatChecker:
    from jsonschema import FormatChecker

    checker = FormatChecker(["date", "uuid"])
    is_moment = lambda value: not isinstance(value, str) or bool(datetime.fromisoformat(value))  # noqa: E731
    checker.checks("date-time", raises=ValueError)(is_moment)
    return checker


def _describe(error: ValidationError) -> str:
    place = preview(".".join(map(str, error.absolute_path)))
    # The message starts with the whole value, which would push the reason out of a preview.
    found = repr(error.instance)
    message = preview(error.message.replace(found, preview(found, 60), 1), 300)
    return f"{place}: {message}" if place else message
