"""Messages, calls and requests as labelled blocks."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from synaptum.reports.timeline.changes import Change
from synaptum.reports.timeline.entries import Block, Voice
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
from synaptum.values.requests import ToolDefinition

_LONGEST_LINE = 80
_VOICES: dict[Role, Voice] = {Role.USER: "user", Role.ASSISTANT: "model", Role.TOOL: "tool"}


def arguments(call: ToolCall) -> str:
    return call.malformed or as_json(call.arguments)


def of_author(role: Role, parts: Iterable[Part], say: Wording) -> Iterator[Block]:
    author = say("User", "Usuario") if role is Role.USER else say("Model", "Modelo")
    return of_parts(author, parts, say)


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
    yield from of_conversation(change.added, say)


def of_conversation(parts: Iterable[tuple[Role, Part]], say: Wording) -> Iterator[Block]:
    """Each block has its voice, and a result names its tool if the call came before it."""
    tools: dict[str, str] = {}
    for role, part in parts:
        blocks = of_author(role, [part], say)
        if isinstance(part, ToolCall):
            tools[part.id] = part.name
        elif isinstance(part, ToolResult) and (name := tools.pop(part.call_id, None)):
            label = say("Result of ", "Resultado de ")
            label = say("Error from ", "Error de ") if part.is_error else label
            blocks = of_parts(label + name, part.content, say)
        yield from (replace(block, voice=_VOICES[role]) for block in blocks)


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
        yield Block(labels.get(field, field) + changed, _setting(value), voice="setup")


def _setting(value: object) -> str:
    match value:
        case str():
            return value
        case [*tools]:
            return "\n\n".join(map(_setting, tools))
        case ToolDefinition():
            schema = json.dumps(value.parameters, ensure_ascii=False)
            return f"{value.name}: {value.description}".removesuffix(": ") + f"\n{schema}"
        case _:
            return as_json(msgspec.to_builtins(value))


def as_json(value: object) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= _LONGEST_LINE else json.dumps(value, ensure_ascii=False, indent=2)


def _file(part: Image | Document, say: Wording) -> str:
    name = f"{part.name}, " if isinstance(part, Document) and part.name else ""
    return f"{name}{part.media_type}, {say.number(len(part.data))} bytes"
