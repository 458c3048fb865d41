"""From A2A's parts to ours."""

from __future__ import annotations

from collections.abc import Iterable

from a2a.types import Part
from google.protobuf.json_format import MessageToDict

from synaptum import Document, Image, Text
from synaptum.extending import Content, to_text


def content_of(parts: Iterable[Part]) -> list[Content]:
    return [_content(part) for part in parts if part.WhichOneof("content")]


def text_of(parts: Iterable[Part]) -> str:
    return "".join(each.text for each in content_of(parts) if isinstance(each, Text))


def _content(part: Part) -> Content:
    match part.WhichOneof("content"):
        case "text":
            return Text(part.text)
        case "data":
            return Text(to_text(_plain(MessageToDict(part.data))))
        case "url":  # Never fetched: a peer must not choose where this process connects.
            return Text(f"(A file at {part.url})")
    if part.media_type.startswith("image/"):
        return Image(part.raw, part.media_type)
    return Document(part.raw, part.media_type or "application/octet-stream", part.filename or None)


def _plain(value: object) -> object:
    """Protobuf has only floats, and a model would repeat order 1042 as "1042.0"."""
    if isinstance(value, dict):
        # Its maps have no order either, and a repeated message must give the same text.
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
