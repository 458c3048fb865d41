"""One call, one set of values: fixing a call's defaults, and binding it again with them."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import Any

from synaptum.tools.defaults import defaults_of
from synaptum.tools.generated import as_json, mark_unset, with_generated
from synaptum.tools.tool import AnyTool
from synaptum.values.errors import ToolError

_log = logging.getLogger("synaptum")


def fixed_defaults(
    tool: AnyTool, arguments: dict[str, Any], values: dict[str, Any]
) -> dict[str, Any]:
    """What to lay over `arguments` so that binding them gives `values` again, in any process."""
    declared = defaults_of(arguments, tool.parameters)
    generated = with_generated(arguments, values)
    for name in values.keys() - arguments.keys() - declared.keys():
        if name not in tool._parameters.defaults:  # `Field(default_factory=...)` in the signature.
            generated[name] = as_json(values[name])
    if generated == arguments:
        return declared
    whole = generated | defaults_of(generated, tool.parameters)
    fixed = {key: value for key, value in whole.items() if arguments.get(key, ...) != value}
    with suppress(ToolError):
        if bind(tool, arguments, fixed) == values:
            return fixed
    _log.warning(
        "A generated default of %s does not survive being written as JSON, so a repeat of this "
        "call would get another. Make the value in the tool, from ctx.idempotency_key.",
        tool.name,
    )
    return declared


def bind(
    tool: AnyTool, arguments: dict[str, Any], defaults: dict[str, Any] | None
) -> dict[str, Any]:
    """The values for a call. Raises `ToolError` for the model to read."""
    if not defaults:
        return tool._parameters.bind(arguments)
    # A default that the tool still declares is left to it, since it may not validate as JSON.
    declared = arguments | defaults_of(arguments, tool.parameters)
    values = tool._parameters.bind(_differing(arguments, arguments | defaults, declared))
    mark_unset(arguments, values)
    return values


def _differing(given: Any, fixed: Any, declared: Any) -> Any:
    """`given`, with the parts of `fixed` that are not as `declared`."""
    if isinstance(given, list) and isinstance(fixed, list):
        return [_differing(*each) for each in zip(given, fixed, declared, strict=True)]
    if not (isinstance(given, dict) and isinstance(fixed, dict)):
        return given
    return {
        key: _differing(given[key], value, declared[key]) if key in given else value
        for key, value in fixed.items()
        if key in given or declared.get(key, ...) != value
    }
