"""Whether two calls ask a tool for the same thing."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import msgspec

from synaptum import Tool, ToolCall, ToolError
from synaptum.extending import bind


def is_same(tool: Tool[..., Any], past: ToolCall, now: ToolCall, ignored: Collection[str]) -> bool:
    """`"7"` is the same as `7` for an `int`, and a default is the same written out or left out."""
    if past.name != now.name or past.malformed is not None:
        return False
    if ignored:
        kept = {key: value for key, value in _fields(now).items() if key not in ignored}
        taken = {key: value for key, value in _fields(past).items() if key in ignored}
        now = ToolCall.parse(now.id, now.name, msgspec.json.encode(kept | taken).decode())
    # A default that is generated, such as an id, would differ between the two as values.
    if _fields(past) == _fields(now):
        return True
    try:
        return _equal(bind(tool, past), bind(tool, now))
    except ToolError:  # The tool no longer takes the recorded arguments.
        return False


def _fields(call: ToolCall) -> dict[str, msgspec.Raw]:
    """Each argument as JSON text, in which a long number keeps its digits."""
    text = call.verbatim or msgspec.json.encode(call.arguments)
    return msgspec.json.decode(text, type=dict[str, msgspec.Raw])


def _equal(one: Any, other: Any) -> bool:
    """As `==`, but `True` is not `1`."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_equal, one, other))
    return one is other or (isinstance(one, bool) == isinstance(other, bool) and one == other)
