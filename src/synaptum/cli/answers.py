"""Values as people type them in a shell, read with the help of the schema that they must fit."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from synaptum.cli.errors import CommandError
from synaptum.extending import misfit, preview

_TRUTHS = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}
_WORDS = {
    "string": "text",
    "boolean": "yes or no",
    "integer": "a whole number",
    "number": "a number",
}


def expected(schema: Mapping[str, Any]) -> str:
    """What to type, in words if the schema is simple."""
    if choices := schema.get("enum"):
        return "one of " + ", ".join(c if isinstance(c, str) else json.dumps(c) for c in choices)
    if schema.keys() == {"type"} and (words := _WORDS.get(str(schema["type"]))):
        return words
    return f"a value that fits {json.dumps(schema, ensure_ascii=False)}"


def read_answer(text: str, schema: dict[str, Any]) -> object:
    """The first reading of a text that fits the schema: as it is, as JSON, or as a yes or a no.

    If none fits, this gives the likeliest, so that `control.answer` can say what is wrong with it.
    """
    readings: list[object] = [text]
    try:
        readings.append(read_json(text))
    except CommandError:
        if schema.get("type") in ("object", "array"):
            raise
        if (word := text.strip().lower()) in _TRUTHS:
            readings.append(_TRUTHS[word])
    likeliest = text if schema.get("type") == "string" else readings[-1]
    return next((each for each in readings if not misfit(each, schema)), likeliest)


def read_arguments(text: str) -> dict[str, Any]:
    if isinstance(value := read_json(text), dict):
        return value
    raise CommandError("""--arguments takes a JSON object, such as '{"euros": 5}'.""")


def read_json(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise CommandError(
            f"{preview(text)!r} is not JSON ({error}). Names and text need double quotes, which "
            """the shell keeps inside single ones: '{"to": "Acme", "euros": 5}'."""
        ) from None
