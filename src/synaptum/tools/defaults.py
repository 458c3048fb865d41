"""The defaults that a call leaves to its tool, at any depth, so that an approver sees them too."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from synaptum.tools.schema import Schema, options_of, schema_at


def defaults_of(arguments: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """The arguments that are left out or that have a part left out, each with its whole value."""
    whole = _filled_object(arguments, schema, schema)
    return {key: value for key, value in whole.items() if arguments.get(key, ...) != value}


def _filled(value: Any, schema: Any, root: Schema) -> Any:
    if not isinstance(value, (dict, list)):
        return value
    fitting = [option for option in options_of(schema, root) if _fits(value, option)]
    if len(fitting) != 1:  # Showing the defaults of the wrong member of a union would mislead.
        return value
    if isinstance(value, dict):
        return _filled_object(value, fitting[0], root)
    return [_filled(item, schema_at(fitting[0], index), root) for index, item in enumerate(value)]


def _filled_object(given: Mapping[str, Any], schema: Schema, root: Schema) -> dict[str, Any]:
    whole = {key: _filled(value, schema_at(schema, key), root) for key, value in given.items()}
    for key, about in _fields(schema).items():
        if "default" in about:
            whole.setdefault(key, about["default"])
    return whole


def _fits(value: dict[str, Any] | list[Any], option: Schema) -> bool:
    if isinstance(value, list):
        return option.get("type") in ("array", None)
    required, fields = option.get("required"), _fields(option)
    return (
        option.get("type") in ("object", None)
        and all(str(key) in value for key in (required if isinstance(required, list) else ()))
        # An unlisted key may be another name for a field, which then has not been left out.
        and all(schema_at(option, key) is not None for key in value)
        and all(fields.get(key, {}).get("const", item) == item for key, item in value.items())
    )


def _fields(schema: Schema) -> dict[str, Schema]:
    listed = schema.get("properties")
    pairs = listed.items() if isinstance(listed, dict) else ()
    return {key: about for key, about in pairs if isinstance(about, dict)}
