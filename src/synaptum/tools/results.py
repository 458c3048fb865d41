"""From whatever a tool returned to what a model can read. This never raises: the effect is done."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Iterator, Mapping, MappingView, Sequence, Set
from enum import Enum
from itertools import islice
from typing import Any

import msgspec

from synaptum.tools.wait import Wait
from synaptum.values.messages import Content, Document, Image, Text, ToolResult
from synaptum.values.text import well_formed
from synaptum.values.waits import JsonResult, WaitResult, WaitTerms

_PARTS = (Text, Image, Document)
_MOST_ITEMS = 1_000_000  # Of an iterator, which may never end.


def to_result(call_id: str, value: object, typed: bool = False) -> ToolResult:
    """With `typed`, a value that had to be written as JSON gives a `JsonResult`."""
    if type(value) is str:
        return ToolResult(call_id, (Text(well_formed(value)),))
    if isinstance(value, Wait):
        return WaitResult(call_id, (Text(value.reason),), terms=_terms(value))
    if isinstance(value, WaitResult):
        return value
    if isinstance(value, ToolResult):
        kind = JsonResult if isinstance(value, JsonResult) else ToolResult
        return kind(call_id, to_content(value.content), bool(value.is_error))
    if typed and not _has_parts(value):
        value = to_json(value)
        return (ToolResult if isinstance(value, str) else JsonResult)(call_id, to_content(value))
    return ToolResult(call_id, to_content(value))


def _terms(wait: Wait[Any]) -> WaitTerms:
    seconds = None if wait.expires_in is None else wait.expires_in.total_seconds()
    name = getattr(wait.answer, "__name__", None)
    return WaitTerms(wait.reason, wait._schema, seconds, to_json(wait.otherwise), name)


def _has_parts(value: object) -> bool:
    items = value if isinstance(value, (list, tuple)) else [value]
    return any(isinstance(item, _PARTS) for item in items)


def to_json(value: object) -> Any:
    """Any value as strings, numbers, lists and dicts."""
    try:
        return _plain(value, ())
    except Exception:
        return _last_resort(value)


def to_content(value: object) -> tuple[Content, ...]:
    """Text stays text, parts stay parts, and the rest becomes JSON."""
    if _has_parts(value):
        return tuple(map(_part, value if isinstance(value, (list, tuple)) else [value]))
    return (Text(to_text(value)),)


def to_text(value: object) -> str:
    """A value as a model would be given it: text as it is, and anything else as JSON."""
    try:
        plain = _plain(value, ())
        return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
    except Exception:
        return _last_resort(value)


def _part(item: Any) -> Content:
    if not isinstance(item, _PARTS):
        return Text(to_text(item))
    try:  # A part built with the wrong types would be refused by the journal.
        return msgspec.convert(msgspec.to_builtins(item), type(item))
    except (TypeError, ValueError):
        return Text(_last_resort(item))


def _plain(value: Any, inside: tuple[int, ...]) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value, inside)
    if isinstance(value, str):
        return well_formed(str.__str__(value))
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value) if value - value == 0 else str(value)  # JSON has no NaN or infinity.
    if isinstance(value, (bytes, bytearray, memoryview)):
        return _bytes(bytes(value))
    if id(value) in inside:
        return "<circular reference>"
    inside = (*inside, id(value))
    match _opened(value):
        case dict(fields):
            return {to_text(key): _plain(item, inside) for key, item in fields.items()}
        case list(items):
            return [_plain(item, inside) for item in items]
        case other:
            return _plain(other, inside)


def _opened(value: Any) -> Any:
    """One level of an object: a dict, a list, or a scalar."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, Set) and not isinstance(value, MappingView):
        return sorted(value, key=to_text)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, Sequence) and (columns := getattr(value, "keys", None)):
        return dict(zip(columns(), value, strict=True))  # A database row.
    if isinstance(value, (Sequence, Iterator, MappingView)):
        return list(islice(value, _MOST_ITEMS))  # type: ignore[arg-type]
    for method in ("model_dump", "to_dict", "tolist", "isoformat"):
        if callable(getattr(type(value), method, None)):
            return getattr(value, method)()
    return _last_resort(value)


def _bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "base64:" + base64.b64encode(data).decode()


def _last_resort(value: object) -> str:
    """An object's own words. Its attributes are not read, since they may hold a secret."""
    kind: Any = type(value)
    if kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__:
        try:
            return well_formed(str(value))
        except Exception:
            pass
    return f"<{kind.__name__} object>"
