"""Checking a model's arguments against a server's schema, before anyone has to approve them."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry

from synaptum.tools.context import ToolContext
from synaptum.values.errors import ToolError
from synaptum.values.text import describe_error, preview

_MOST_PROBLEMS = 10
# With any of these, `properties` may not be all the names that the tool takes.
_OPENERS = {"additionalProperties", "patternProperties", "unevaluatedProperties", "$ref"}
_OPENERS |= {"allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"}
_log = logging.getLogger("synaptum")


class _Values(dict[str, Any]):
    """Policies see the defaults too. The server gets only `given`, and applies them itself."""

    given: dict[str, Any]


class SchemaParameters:
    """The `Parameters` of a tool that has a JSON Schema in place of a signature."""

    is_plain = False
    returns: Any = Any

    def __init__(self, name: str, schema: dict[str, Any]) -> None:
        properties = schema.get("properties")
        is_listed = isinstance(properties, dict)
        self._name = name
        self._properties: dict[str, Any] = schema["properties"] if is_listed else {}
        self._is_closed = is_listed and not _OPENERS & schema.keys()
        # An empty registry, or jsonschema would fetch any URL that the server put in a `$ref`.
        kind = validator_for(schema, default=Draft202012Validator)
        self._validator = kind(schema, registry=Registry())
        self.defaults = {
            key: about["default"]
            for key, about in self._properties.items()
            if isinstance(about, dict) and "default" in about
        }

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        # Most servers ignore a misspelt name, and act on the default.
        if self._is_closed and (unknown := [k for k in arguments if k not in self._properties]):
            takes = ", ".join(self._properties) or "no arguments"
            raise ToolError(f"{self._name} takes {takes}, and not {preview(', '.join(unknown))}")
        if problems := self._problems(dict(arguments)):
            raise ToolError("; ".join(problems))
        values = _Values({**self.defaults, **arguments})
        values.given = dict(arguments)
        return values

    def arrange(self, values: dict[str, Any], ctx: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        return [], values.given if isinstance(values, _Values) else values

    def _problems(self, arguments: dict[str, Any]) -> list[str]:
        try:
            errors = list(islice(self._validator.iter_errors(arguments), _MOST_PROBLEMS))
        except Exception as error:  # Such as a `pattern` that only JavaScript can read.
            why = preview(describe_error(error))
            _log.warning("Only the server can check the arguments of %s: %s", self._name, why)
            return []
        return [_describe(error) for error in errors]


def _describe(error: ValidationError) -> str:
    place = preview(".".join(map(str, error.absolute_path)))
    # The message starts with the whole value, which would push the reason out of a preview.
    found = repr(error.instance)
    message = preview(error.message.replace(found, preview(found, 60), 1), 300)
    return f"{place}: {message}" if place else message
