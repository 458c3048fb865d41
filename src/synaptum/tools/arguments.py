"""One call, one set of values: fixing a call's defaults, and binding it again with them."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import Any

import msgspec

from synaptum.tools.coercion import decode_exactly
from synaptum.tools.defaults import defaults_of
from synaptum.tools.generated import as_json, mark_unset, with_generated
from synaptum.tools.tool import AnyTool
from synaptum.values.errors import ToolError
from synaptum.values.messages import ToolCall

_log = logging.getLogger("synaptum")


def fixed_defaults(tool: AnyTool, call: ToolCall, values: dict[str, Any]) -> dict[str, Any]:
    """What to lay over a call's arguments to say all that the tool will get.

    An approver is shown it, and binding with it gives `values` again, in any process.
    """
    arguments, aliases = _read(tool, call), tool._parameters.aliases
    converted = {key: value for key, value in arguments.items() if call.arguments[key] != value}
    declared = defaults_of(arguments, tool.parameters)
    generated = with_generated(arguments, _as_in_schema(tool, values))
    for name, value in values.items():
        key = aliases.get(name, name)
        if key not in arguments and key not in declared and name not in tool._parameters.defaults:
            generated[key] = as_json(value)  # `Field(default_factory=...)` in the signature.
    if generated == arguments:
        return converted | declared
    whole = generated | defaults_of(generated, tool.parameters)
    fixed = {key: value for key, value in whole.items() if call.arguments.get(key, ...) != value}
    with suppress(ToolError):
        if bind(tool, call, fixed) == values:
            return fixed
    _log.warning(
        "A generated default of %s does not survive being written as JSON, so a repeat of this "
        "call would get another. Make the value in the tool, from ctx.idempotency_key.",
        tool.name,
    )
    return converted | declared


def bind(tool: AnyTool, call: ToolCall, defaults: dict[str, Any] | None = None) -> dict[str, Any]:
    """The values that a call gives its tool, by name.

    Args:
        tool: The tool whose parameters validate the arguments.
        call: What the model asked for.
        defaults: Values that an approval fixed for arguments that the call leaves out.

    Raises:
        ToolError: The arguments do not fit. The message is for the model.
    """
    arguments = _read(tool, call)
    if not defaults:
        return tool._parameters.bind(arguments)
    # A default that the tool still declares is left to it, since it may not validate as JSON.
    declared = arguments | defaults_of(arguments, tool.parameters)
    values = tool._parameters.bind(_differing(arguments, arguments | defaults, declared))
    mark_unset(arguments, _as_in_schema(tool, values))
    return values


def _read(tool: AnyTool, call: ToolCall) -> dict[str, Any]:
    arguments = call.arguments
    try:
        # A gateway may have replaced the arguments, and left the text as it was.
        if call.verbatim is not None and msgspec.json.decode(call.verbatim) == arguments:
            arguments = decode_exactly(call.verbatim)
        return tool._parameters.read(arguments)
    except RecursionError:
        raise ToolError("they are nested too deeply") from None


def _as_in_schema(tool: AnyTool, values: dict[str, Any]) -> dict[str, Any]:
    return {tool._parameters.aliases.get(name, name): value for name, value in values.items()}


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
