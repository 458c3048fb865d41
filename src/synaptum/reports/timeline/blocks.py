"""Messages, calls and requests as labelled blocks."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from synaptum.reports.timeline.changes import Change
from synaptum.reports.timeline.entries import Block
from synaptum.reports.timeline.wording import Wording
from synaptum.values.messages import (
    Document,
    Image,
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
)


def arguments(call: ToolCall, indent: int | None = 2) -> str:
    return call.malformed or json.dumps(call.arguments, ensure_ascii=False, indent=indent)


def of_parts(label: str, parts: Iterable[Part], say: Wording) -> Iterator[Block]:
    for part in parts:
        match part:
            case Text():
                yield Block(label, part.text)
            case Image():
                yield Block(f"{label} ({_file(part, say)})", part)
            case Document():
                yield Block(f"{label} ({_file(part, say)})")
            case Reasoning():
                yield Block(say("Reasoning", "Razonamiento"), part.text or None)
            case ToolCall():
                yield Block(say("Call to ", "Llamada a ") + part.name, arguments(part))
            case ToolResult():
                name = "Error" if part.is_error else say("Result", "Resultado")
                yield from of_parts(name, part.content, say)


def of_request(change: Change, say: Wording) -> Iterator[Block]:
    """What the model had not been sent before. The rest is under the earlier turns."""
    if change.rewritten_from is not None:
        start, dropped = say.number(change.rewritten_from + 1), say.number(change.dropped)
        yield Block(
            say(
                f"The history was rewritten from message {start}. Parts removed: {dropped}.",
                f"El historial se reescribió desde el mensaje {start}. Partes quitadas: {dropped}.",
            )
        )
    elif not (change.prefix or change.added):
        yield Block(say("The same request again.", "La misma petición otra vez."))
    yield from _of_prefix(change, say)
    for role, part in change.added:
        author = say("User", "Usuario") if role is Role.USER else say("Model", "Modelo")
        yield from of_parts(author, [part], say)


def headed(heading: str, blocks: Iterable[Block]) -> list[Block]:
    return [block if n else replace(block, heading=heading) for n, block in enumerate(blocks)]


def _of_prefix(change: Change, say: Wording) -> Iterator[Block]:
    labels = {
        "model": say("Model name", "Nombre del modelo"),
        "system": say("Instructions", "Instrucciones"),
        "tools": say("Tools", "Herramientas"),
        "output": say("Output format", "Formato de salida"),
        "sampling": say("Sampling", "Muestreo"),
    }
    changed = "" if change.first else say(" (changed)", " (cambio)")
    for field, value in change.prefix.items():
        text = value if isinstance(value, str) else _as_json(value)
        yield Block(labels.get(field, field) + changed, text)


def _as_json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False, indent=2)


def _file(part: Image | Document, say: Wording) -> str:
    name = f"{part.name}, " if isinstance(part, Document) and part.name else ""
    return f"{name}{part.media_type}, {say.number(len(part.data))} bytes"
