"""Checking a value against a JSON Schema, where there is no Python type to check it with."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from synaptum.tools.schema import Schema
from synaptum.values.errors import ConfigurationError
from synaptum.values.text import describe_error, preview

if TYPE_CHECKING:
    from jsonschema import FormatChecker, ValidationError

_MOST_PROBLEMS = 10
_OF_AN_OBJECT = {"type", "properties", "$ref", "allOf", "anyOf", "oneOf"}
_log = logging.getLogger("synaptum")


def misfit(value: object, schema: Schema, formats: bool = True) -> str | None:
    """What is wrong with a JSON value, if anything.

    Args:
        value: The value to check.
        schema: A JSON Schema.
        formats: Whether to check formats such as `date` too.
    """
    from referencing import Registry

    checker = _formats() if formats else None
    errors: list[ValidationError] = []
    try:
        # An empty registry, or jsonschema would fetch any URL that it found in a `$ref`.
        validator = _dialect(schema)(schema, registry=Registry(), format_checker=checker)
        errors.extend(islice(validator.iter_errors(value), _MOST_PROBLEMS))
    except Exception as error:  # Such as a `pattern` that only JavaScript can read.
        _log.warning(
            "A value was only partly checked, as its schema cannot be applied: %s",
            preview(describe_error(error)),
        )
    return "; ".join(map(_describe, errors)) or None


def checked_schema(schema: object, what: str) -> Schema:
    """A copy of the schema of an object. Raises `ConfigurationError` if it is not one."""
    if not isinstance(schema, Mapping):
        raise ConfigurationError(
            f"The {what} must be a JSON Schema as a dict, not {preview(repr(schema), 60)}. "
            "For a pydantic model, pass Model.model_json_schema()."
        )
    try:
        own: Schema = json.loads(json.dumps(dict(schema), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"The {what} must hold only JSON values: {error}.") from None
    if fault := _first_fault(own):
        raise ConfigurationError(f"The {what} are not a valid JSON Schema: {_describe(fault)}.")
    if own.get("type", "object") != "object" or (own and not own.keys() & _OF_AN_OBJECT):
        raise ConfigurationError(
            f'The {what} must describe an object: {{"type": "object", "properties": {{...}}}}.'
        )
    return own


def without_faults(schema: Schema) -> Schema:
    """Someone else's JSON Schema of an object, less the keywords that are not valid.

    `tool(parameters=...)` refuses an invalid schema, and your user cannot mend a server's.

    Args:
        schema: The schema as you got it.
    """
    own = json.loads(json.dumps(schema), parse_constant=str) | {"type": "object"}
    while fault := _first_fault(own):
        path = list(fault.absolute_path)
        while isinstance(path[-1], int):
            path.pop()
        holder = own
        for key in path[:-1]:
            holder = holder[key]
        if path[-2:-1] == ["properties"] and holder[path[-1]] is not True:
            holder[path[-1]] = True  # The name is still one that the tool takes.
        else:
            del holder[path[-1]]
    return dict(own)


def _dialect(schema: Schema) -> Any:
    from jsonschema import Draft202012Validator  # Slow to import, and seldom needed.
    from jsonschema.validators import validator_for

    if not isinstance(schema.get("$schema"), str):
        return Draft202012Validator
    return validator_for(schema, default=Draft202012Validator)


def _first_fault(schema: Schema) -> ValidationError | None:
    dialect = _dialect(schema)
    return next(dialect(dialect.META_SCHEMA).iter_errors(schema), None)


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
