"""Which images and documents a protocol can carry, and what is said about the others."""

from __future__ import annotations

import logging
from base64 import b64encode
from collections.abc import Iterable

from synaptum.values.errors import ConfigurationError
from synaptum.values.messages import Content, Document, Image, Part, Text, ToolResult

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
_TEXTUAL = ("/json", "+json", "/xml", "+xml", "/yaml")

log = logging.getLogger("synaptum")


def task_content(parts: Iterable[Part], carried: tuple[str, ...]) -> list[Content]:
    """A user's message, never empty. What cannot be sent is an error."""
    content = _normalised(parts)
    for part in content:
        if not isinstance(part, Text) and part.media_type not in carried:
            raise ConfigurationError(
                f"The task holds a file of type {part.media_type}, but this provider carries only "
                f"UTF-8 text and {', '.join(carried)}. Convert the file to one of those."
            )
    return content or [Text("(empty)")]


def result_content(result: ToolResult, carried: tuple[str, ...]) -> list[Content]:
    """A tool's result, never empty. The tool has run, so what cannot be sent is only noted."""
    content = _normalised(result.content)
    for at, part in enumerate(content):
        if not isinstance(part, Text) and part.media_type not in carried:
            note = (
                f"The tool returned a file of type {part.media_type} ({len(part.data)} bytes), "
                "which cannot be sent to this model."
            )
            log.warning(note)
            content[at] = Text(f"[{note}]")
    return content or [Text("(no output)")]


def flagged(content: list[Content], is_error: bool) -> list[Content]:
    """Say in words that a result is an error, for a protocol that has no field for it."""
    first = content[0]
    if not is_error or (isinstance(first, Text) and first.text[:5].lower() == "error"):
        return content
    if isinstance(first, Text):
        return [Text(f"Error: {first.text}"), *content[1:]]
    return [Text("Error:"), *content]


def only_text(content: list[Content]) -> str | None:
    """The content as one string, which is the form that every server takes, if it is all text."""
    texts = [part.text for part in content if isinstance(part, Text)]
    return "\n\n".join(texts) if len(texts) == len(content) else None


def base64(part: Image | Document) -> str:
    return b64encode(part.data).decode()


def data_url(part: Image | Document) -> str:
    return f"data:{part.media_type};base64,{base64(part)}"


def inline_file(document: Document) -> dict[str, str]:
    """A PDF as both of OpenAI's protocols take it."""
    return {"filename": document.name or "document.pdf", "file_data": data_url(document)}


def _normalised(parts: Iterable[Part]) -> list[Content]:
    content = [
        part if isinstance(part, Text) else _by_media_type(part)
        for part in parts
        if isinstance(part, Content)
    ]
    return [part for part in content if not isinstance(part, Text) or part.text.strip()]


def _by_media_type(part: Image | Document) -> Content:
    media_type = part.media_type.partition(";")[0].strip().lower().replace("/jpg", "/jpeg")
    name = part.name if isinstance(part, Document) else None
    if media_type in IMAGES:
        return Image(part.data, media_type)
    if media_type.startswith("text/") or media_type.endswith(_TEXTUAL):
        try:
            return Text(f"[{name or media_type}]\n{part.data.decode('utf-8-sig')}")
        except UnicodeDecodeError:
            media_type += " that is not UTF-8"
    return Document(part.data, media_type, name)
