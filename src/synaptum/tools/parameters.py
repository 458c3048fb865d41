"""A signature's parameters as a schema and a check.

Importing pydantic takes longer than resuming a run. So when every parameter is a plain string,
number or boolean, it is left alone until an argument needs converting or refusing.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NotRequired, get_origin

from synaptum.tools.coercion import coerced
from synaptum.tools.generated import aliases_of
from synaptum.tools.schema import PLAIN_TYPES
from synaptum.values.errors import ConfigurationError

if TYPE_CHECKING:
    from synaptum.tools.validation import Validator


class Parameter(NamedTuple):
    """`note` is what the docstring says of it."""

    annotation: Any
    is_required: bool
    note: str | None

    @property
    def extras(self) -> tuple[Any, ...]:
        return getattr(self.annotation, "__metadata__", ())

    @property
    def description(self) -> str | None:
        texts = [extra for extra in self.extras if isinstance(extra, str)]
        has_own = any(getattr(extra, "description", None) for extra in self.extras)
        return " ".join(texts) or (None if has_own else self.note)

    @property
    def alias(self) -> str | None:
        """The name that a `Field` gives it in the schema."""
        for extra in reversed(self.extras):
            if aliases := aliases_of(extra):
                return aliases[0]
        return None

    @property
    def plain(self) -> tuple[type, str] | None:
        """Its type and that type's name in JSON Schema, if nothing more is asked of it."""
        bare = self.annotation
        if get_origin(bare) is Annotated and all(isinstance(extra, str) for extra in self.extras):
            bare = bare.__origin__
        return next((pair for pair in PLAIN_TYPES if pair[0] is bare), None)


class Checker:
    def __init__(self, tool: str, parameters: Mapping[str, Parameter]) -> None:
        self._tool, self._parameters = tool, parameters
        self._required = {name for name, each in parameters.items() if each.is_required}
        self._plain = {name: plain for name, each in parameters.items() if (plain := each.plain)}
        self.is_plain = len(self._plain) == len(parameters)
        self.schema = self._plain_schema() if self.is_plain else self._validator.schema

    def read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._are_plain(arguments):
            return arguments
        read: dict[str, Any] = (
            coerced(arguments, self.schema) if self.is_plain else self._validator.read(arguments)
        )
        return read

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The values of known arguments. Raises `ToolError` for the model to read."""
        if self._are_plain(arguments) and self._required <= arguments.keys():
            return dict(arguments)
        values: dict[str, Any] = self._validator.validate(arguments)
        return values

    def _are_plain(self, arguments: Mapping[str, Any]) -> bool:
        for name, value in arguments.items():
            if name not in self._plain or type(value) is not self._plain[name][0]:
                return False
        return self.is_plain

    def _plain_schema(self) -> dict[str, Any]:
        properties = {
            name: ({"description": each.description} if each.description else {})
            | {"type": self._plain[name][1]}
            for name, each in self._parameters.items()
        }
        required = [name for name in properties if name in self._required]
        return {
            "properties": properties,
            **({"required": required} if required else {}),
            "type": "object",
        }

    @cached_property
    def _validator(self) -> Validator:
        from pydantic import PydanticUserError

        try:
            return _validator(self._parameters)
        except PydanticUserError as error:
            why = re.split(r"\. |\n", error.message, maxsplit=1)[0]
        culprit = next((name for name, each in self._parameters.items() if not _works(each)), "?")
        raise unusable(
            self._tool,
            culprit,
            f"has a type that a model cannot write as JSON ({why})",
            "Use a simpler type, or pass the object in Session(deps=...) and ToolContext",
        )


def unusable(tool: str, parameter: str, problem: str, way_out: str) -> ConfigurationError:
    return ConfigurationError(f"Parameter {parameter!r} of tool {tool!r} {problem}. {way_out}.")


def _validator(parameters: Mapping[str, Parameter]) -> Validator:
    from pydantic import Field
    from typing_extensions import TypedDict

    from synaptum.tools.validation import Validator

    fields = {}
    for name, each in parameters.items():
        kind = each.annotation
        if each.description:
            kind = Annotated[kind, Field(description=each.description)]
        fields[name] = kind if each.is_required else NotRequired[kind]
    # A TypedDict takes any name, such as `json` or `_path`. A pydantic model does not.
    make: Any = TypedDict
    return Validator(make("Arguments", fields))


def _works(parameter: Parameter) -> bool:
    from pydantic import PydanticUserError

    try:
        _validator({"only": parameter})
    except PydanticUserError:
        return False
    return True
