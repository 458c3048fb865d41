"""From a server's result to what a model can read. This never raises: the call has been made."""

from __future__ import annotations

import base64
import json
from typing import Any

from mcp import types

from synaptum import Document, Image, Text, ToolResult
from synaptum.extending import Content, mask_credentials, to_text


def tool_result(result: types.CallToolResult) -> ToolResult:
    parts = [_part(block) for block in result.content]
    texts = [each.text for each in result.content if isinstance(each, types.TextContent)]
    if result.structured_content is not None and not _is_repeated(result.structured_content, texts):
        parts.append(Text(to_text(result.structured_content)))
    if result.is_error:
        parts = [Text(mask_credentials(p.text)) if isinstance(p, Text) else p for p in parts]
    return ToolResult("", _with_line_breaks(parts), result.is_error)


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """A server is meant to repeat its structured result as text, but many write a summary."""
    if any(_says(text, structured) for text in texts):
        return True
    if not (isinstance(structured, dict) and structured.keys() == {"result"}):
        return False
    # The official SDK puts anything but an object under this key, and an item in each block.
    inner = structured["result"]
    if (
        isinstance(inner, list)
        and inner
        and len(inner) == len(texts)
        and all(map(_says, texts, inner))
    ):
        return True
    return any(_says(text, inner) for text in texts)


def _says(text: str, value: Any) -> bool:
    try:
        return bool(text == value or json.loads(text) == value)
    except (ValueError, RecursionError):
        return False


def _part(block: types.ContentBlock) -> Content:
    match block:
        case types.TextContent():
            return Text(block.text)
        case types.ImageContent() | types.AudioContent():
            return _file(block.data, block.mime_type, None)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return Text(resource.text)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _file(blob.blob, blob.mime_type, str(blob.uri).rpartition("/")[2] or None)
        case _:
            return Text(block.model_dump_json(by_alias=True, exclude_none=True))


def _file(encoded: str, media_type: str | None, name: str | None) -> Content:
    media_type = media_type or "application/octet-stream"
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return Text(f"The tool returned a damaged file of type {media_type}.")
    if media_type.startswith("image/"):
        return Image(data, media_type)
    return Document(data, media_type, name)


def _with_line_breaks(parts: list[Content]) -> tuple[Content, ...]:
    """Servers send a list as one block for each item, which must not run together."""
    joined: list[Content] = []
    for part in parts:
        if joined and isinstance(part, Text) and isinstance(last := joined[-1], Text):
            joined[-1] = Text(f"{last.text}\n{part.text}")
        else:
            joined.append(part)
    return tuple(joined) or (Text(""),)
