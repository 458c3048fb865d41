"""Typed answers: telling a model the type, and reading its answer as one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic import PydanticUserError
from typing_extensions import TypedDict

from synaptum.tools.tool import legal_name
from synaptum.tools.validation import Validator
from synaptum.values.errors import ConfigurationError, ToolError
from synaptum.values.requests import OutputFormat

_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_FENCED = re.compile(r"```(?:json)?\n(.*)```", re.DOTALL)
_OPENING = re.compile(r'\{\s*["}]')


class Output:
    """An agent's `output` type. Providers want an object, so any other is put in `value`."""

    def __init__(self, annotation: Any) -> None:
        try:
            self._validator = Validator(annotation)
            self._wrapped = self._validator.schema.get("type") != "object"
            if self._wrapped:
                make: Any = TypedDict
                self._validator = Validator(make("Answer", {"value": annotation}))
        except PydanticUserError as error:
            raise ConfigurationError(
                f"output is {annotation!r}, which a model cannot write as JSON. Use a dataclass, "
                "a pydantic model, or another type that pydantic validates. It said: "
                + error.message.partition("\n")[0]
            ) from error
        name = "answer" if self._wrapped else legal_name(getattr(annotation, "__name__", "answer"))
        self.format = OutputFormat(name, self._validator.schema)
        # In the prompt too, since many servers ignore the format, or cannot have it beside tools.
        self.instructions = (
            "Give your final answer as one JSON object, and nothing else, that fits this schema:\n"
            + json.dumps(self.format.schema, ensure_ascii=False, separators=(",", ":"))
        )

    def parse(self, text: str) -> Any:
        """Return the answer's value, or raise `ToolError` with what the model should correct."""
        text = _THINKING.sub("", text).strip()
        if fenced := _FENCED.fullmatch(text):
            text = fenced[1].strip()
        found = list(dict.fromkeys(_objects(text)))
        if len(found) > 1:
            raise ToolError(f"it holds {len(found)} JSON objects, and there must be one")
        if not found and self._wrapped and _is_json(text):
            found = [f'{{"value":{text}}}']
        if not found:
            raise ToolError("it holds no whole JSON object")
        value = self._validator.validate(json.loads(found[0]))
        return value["value"] if self._wrapped else value


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _objects(text: str) -> Iterator[str]:
    """The JSON objects in a text, which may have a code fence or a sentence around them."""
    if text.startswith("[") and _is_json(text):
        return
    end = 0
    while opening := _OPENING.search(text, end):
        try:
            _, end = _DECODER.raw_decode(text, opening.start())
        except (ValueError, RecursionError) as error:
            # Searching on would find an object inside the broken one, and take it for the answer.
            raise ToolError(f"its JSON is not valid ({error})") from None
        yield text[opening.start() : end]
