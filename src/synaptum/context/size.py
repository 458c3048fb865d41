"""Estimating how much context something takes, where no provider has measured it."""

from __future__ import annotations

import msgspec

from synaptum.values.messages import Message, Part, Reasoning, Text, ToolCall, ToolResult
from synaptum.values.requests import Request

CHARS_PER_TOKEN = 4
# Providers bill media by pixels or pages, not bytes. This is about one full-size picture.
_MEDIA_CHARS = 1_500 * CHARS_PER_TOKEN


def part_chars(part: Part) -> int:
    if isinstance(part, (Text, Reasoning)):
        return len(part.text)
    if isinstance(part, ToolResult):
        return sum(map(part_chars, part.content))
    if isinstance(part, ToolCall):
        return len(part.name) + len(msgspec.json.encode(part.arguments))
    return _MEDIA_CHARS


def message_chars(message: Message) -> int:
    return sum(map(part_chars, message.content))


def prefix_chars(request: Request) -> int:
    tools = sum(
        len(tool.name) + len(tool.description) + len(msgspec.json.encode(tool.parameters))
        for tool in request.tools
    )
    return len(request.system or "") + tools


def tokens(chars: int) -> int:
    return -(-chars // CHARS_PER_TOKEN)
