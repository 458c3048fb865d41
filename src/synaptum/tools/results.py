"""From whatever a tool returned to what a model can read. This never raises: the effect is done."""

from __future__ import annotations

from typing import Any

import msgspec

from synaptum.tools.reader import Reader
from synaptum.tools.wait import Wait
from synaptum.values.messages import Content, Document, Image, Text, ToolResult
from synaptum.values.text import well_formed
from synaptum.values.waits import JsonResult, WaitResult, WaitTerms

_PARTS = (Text, Image, Document)
UNREAD = "The tool ran, so do not call it again for this, but its result could not be read whole"


def to_result(
    call_id: str, value: object, typed: bool = False, only_reads: bool = False
) -> ToolResult:
    """With `typed`, a value that had to be written as JSON gives a `JsonResult`.

    A value that cannot be read whole is an error only with `only_reads`. A model that is told that
    a writing tool failed would call it again.
    """
    if type(value) is str:
        return ToolResult(call_id, (Text(well_formed(value)),))
    if isinstance(value, Wait):
        return WaitResult(call_id, (Text(value.reason),), terms=_terms(value))
    if isinstance(value, WaitResult):
        return value
    reader, kind, is_error = Reader(), ToolResult, False
    if isinstance(value, ToolResult):
        kind = JsonResult if isinstance(value, JsonResult) else ToolResult
        is_error, value = bool(value.is_error), value.content
    elif typed and not _has_parts(value):
        value = reader.plain(value)
        kind = ToolResult if isinstance(value, str) else JsonResult
    content = _content(value, reader)
    if reader.problem is None:
        return kind(call_id, content, is_error)
    start = "The result could not be read whole" if only_reads or is_error else UNREAD
    note = Text(f"{start}: {reader.problem}\nWhat could be read: ")
    return ToolResult(call_id, (note, *content), only_reads or is_error)


def _terms(wait: Wait[Any]) -> WaitTerms:
    seconds = None if wait.expires_in is None else wait.expires_in.total_seconds()
    name = getattr(wait.answer, "__name__", None)
    return WaitTerms(wait.reason, wait._schema, seconds, to_json(wait.otherwise), name)


def _has_parts(value: object) -> bool:
    items = value if isinstance(value, (list, tuple)) else [value]
    return any(isinstance(item, _PARTS) for item in items)


def to_json(value: object) -> Any:
    """Any value as strings, numbers, lists and dicts."""
    return Reader().plain(value)


def to_text(value: object) -> str:
    """A value as a model would be given it: text as it is, and anything else as JSON.

    Args:
        value: Anything that a tool might return.
    """
    return Reader().text(value)


def _content(value: object, reader: Reader) -> tuple[Content, ...]:
    """Text stays text, parts stay parts, and the rest becomes JSON."""
    items = value if _has_parts(value) and isinstance(value, (list, tuple)) else [value]
    return tuple(_part(item, reader) for item in items)


def _part(item: Any, reader: Reader) -> Content:
    if not isinstance(item, _PARTS):
        return Text(reader.text(item))
    try:  # A part built with the wrong types would be refused by the journal.
        return msgspec.convert(msgspec.to_builtins(item), type(item))
    except (TypeError, ValueError) as error:
        return Text(reader.gap(item, error))
