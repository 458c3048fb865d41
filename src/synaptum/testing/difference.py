"""Comparing two requests, and showing a person where they part."""

from __future__ import annotations

import difflib
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from synaptum import ConfigurationError, Reasoning, Request, Text, Tool, ToolCall, ToolResult

Ignored = Iterable[str | re.Pattern[str] | Tool[..., Any]]
Fields = Iterable[tuple[str, str]]
_IGNORED = "<ignored>"
_WIDTH, _MOST_LINES = 160, 30


class Comparison:
    """Compares requests, apart from text that matches a pattern and the results of some tools."""

    def __init__(self, ignore: Ignored) -> None:
        if isinstance(ignore, (str, re.Pattern, Tool)):
            raise ConfigurationError(f"ignore takes a list: ignore=[{ignore!r}].")
        items = list(ignore)
        self._tools = {item.name for item in items if isinstance(item, Tool)}
        self._patterns = [_pattern(item) for item in items if not isinstance(item, Tool)]

    def difference(
        self, old: Request, new: Request, labels: tuple[str, str], also: Iterable[str] = ()
    ) -> str | None:
        """A diff, or `None` if they are the same. The exact texts in `also` are ignored too."""
        if same_bytes(old, new):
            return None
        exact = list(also)
        before, after = (self._lines(self._fields(each), exact) for each in (old, new))
        return None if before == after else _diff(before, after, labels)

    def unordered_difference(
        self, old: Fields, new: Fields, labels: tuple[str, str], also: Iterable[str] = ()
    ) -> str | None:
        """The same for labelled texts whose order does not matter."""
        exact = list(also)
        before, after = (sorted(self._lines(each, exact)) for each in (old, new))
        return None if before == after else _diff(before, after, labels)

    def masked(self, text: str) -> str:
        """The text without what is ignored."""
        for pattern in self._patterns:
            text = pattern.sub(_IGNORED, text)
        return text

    def _lines(self, fields: Fields, exact: list[str]) -> list[str]:
        lines = []
        for label, text in fields:
            for each in exact:
                text = text.replace(each, _IGNORED)
            lines += [f"{label}: {line}" for line in self.masked(text).split("\n")]
        return lines

    def _fields(self, request: Request) -> Iterator[tuple[str, str]]:
        yield from _prefix(request)
        names: dict[str, str] = {}
        for number, message in enumerate(request.messages, 1):
            names |= {call.id: call.name for call in message.calls}
            label = f"message {number}, {message.role}"
            for part in message.content:
                if isinstance(part, ToolResult):
                    yield from self._result(label, names.get(part.call_id, part.call_id), part)
                else:
                    yield from _part(label, part)
            if message.opaque:
                yield f"{label}, opaque", _json(message.opaque)

    def _result(self, label: str, tool: str, result: ToolResult) -> Iterator[tuple[str, str]]:
        label = f"{label} {tool}{' (error)' if result.is_error else ''}"
        for part in (Text(_IGNORED),) if tool in self._tools else result.content:
            yield from _part(label, part)


def same_bytes(a: Request, b: Request) -> bool:
    """Stricter than `==`, which overlooks the order of keys. A provider's cache does not."""
    return msgspec.json.encode(a) == msgspec.json.encode(b)


def _pattern(item: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(item)
    except (re.error, TypeError) as error:
        raise ConfigurationError(
            f"ignore has {item!r} in it, which is neither a tool nor a regular expression: {error}."
        ) from error


def _prefix(request: Request) -> Iterator[tuple[str, str]]:
    yield "model", str(request.model)
    if request.system is not None:
        yield "instructions", request.system
    for tool in request.tools:
        yield f"tool {tool.name}", tool.description
        yield f"tool {tool.name}, parameters", _json(tool.parameters)
    if request.output:
        yield "output", _json(request.output)
    if (sampling := _json(request.sampling)) != "{}":
        yield "sampling", sampling


def _part(label: str, part: Any) -> Iterator[tuple[str, str]]:
    if isinstance(part, Text):
        yield label, part.text
    elif isinstance(part, Reasoning):
        yield f"{label}, reasoning", part.text
    elif isinstance(part, ToolCall):
        yield label, f"{part.name}({part.malformed or _json(part.arguments)}) as {part.id}"
    else:
        digest = hashlib.sha256(msgspec.json.encode(part)).hexdigest()[:12]
        yield label, f"<{part.media_type}, {len(part.data):,} bytes, {digest}>"
    if opaque := getattr(part, "opaque", None):
        yield f"{label}, opaque", _json(opaque)


def _json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False)


def _diff(before: list[str], after: list[str], labels: tuple[str, str]) -> str:
    body = list(difflib.unified_diff(before, after, n=1, lineterm=""))[3:]
    shown = [f"--- {labels[0]}", f"+++ {labels[1]}"]
    for line in body[:_MOST_LINES]:
        rivals = [other for other in body if {line[0], other[0]} == {"-", "+"}]
        shown.append("  …" if line[0] == "@" else f"{line[0]} {_clipped(line, rivals)}")
    if len(body) > _MOST_LINES:
        shown.append(f"  … and {len(body) - _MOST_LINES:,} more lines")
    return "\n".join(shown)


def _clipped(line: str, rivals: list[str]) -> str:
    """A long line keeps its label and the stretch where it parts from its closest rival."""
    text = line[1:]
    parts_at = max((_shared(text, other[1:]) for other in rivals), default=0)
    if len(text) > _WIDTH and parts_at > _WIDTH - 40:
        text = f"{text[:50]}…{text[parts_at - 40 :]}"
    if len(text) > _WIDTH:
        text = f"{text[:_WIDTH]}…"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _shared(a: str, b: str) -> int:
    """The length of their common beginning."""
    shorter = min(len(a), len(b))
    return next((index for index in range(shorter) if a[index] != b[index]), shorter)
