"""Estimating how much context something takes, where no provider has measured it."""

from __future__ import annotations

import msgspec

from synaptum.values.messages import Message, Part, Reasoning, Text, ToolCall, ToolResult
from synaptum.values.requests import Request

CHARS_PER_TOKEN = 4
# Providers bill media by pixels or pages, not bytes. This is about one full-size picture.
_MEDIA_CHARS = 1_500 * CHARS_PER_TOKEN


def part_chars(part: Part) -> int:
    return _chars((part,))


def message_chars(message: Message) -> int:
    """The size of a `message` in characters. A picture or a document counts as a fixed amount."""
    return _chars(message.content)


def _chars(parts: tuple[Part, ...]) -> int:
    total = 0
    for part in parts:
        if type(part) is Text or type(part) is Reasoning:
            total += len(part.text)
        elif type(part) is ToolResult:
            total += _chars(part.content)
        elif type(part) is ToolCall:
            total += len(part.name) + len(msgspec.json.encode(part.arguments))
        else:
            total += _MEDIA_CHARS
    return total


def prefix_chars(request: Request) -> int:
    """The size in characters of the instructions and tool definitions of a `request`."""
    tools = sum(
        len(tool.name) + len(tool.description) + len(msgspec.json.encode(tool.parameters))
        for tool in request.tools
    )
    return len(request.system or "") + tools


def tokens(chars: int) -> int:
    """An estimate of the tokens in a text that is `chars` characters long."""
    return -(-chars // CHARS_PER_TOKEN)
