"""Reading a function's signature and docstring as a tool's parameters."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NotRequired

import docstring_parser
import msgspec
from pydantic import Field, PydanticUserError
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from synaptum.tools.context import ToolContext
from synaptum.tools.validation import Validator
from synaptum.values.errors import ConfigurationError, ToolError

_EMPTY = inspect.Parameter.empty


class Signature:
    """A function's parameters: their schema, and how JSON becomes their values.

    Args:
        scope: The local names where the tool is defined, which postponed annotations may use.
    """

    def __init__(self, name: str, function: Callable[..., Any], scope: Mapping[str, Any]) -> None:
        self._name = name
        source = _source(function)
        self.description, described = _read_docstring(source)
        self._context: list[str] = []
        self._positional: list[str] = []
        self._defaults: dict[str, Any] = {}
        fields = {}
        for parameter in _parameters(function):
            annotation = self._annotation(parameter, source, scope)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(parameter.name)
            if _is_context(annotation):
                self._context.append(parameter.name)
            else:
                fields[parameter.name] = self._field(parameter, annotation, described)
        self._validator = self._build(fields)
        self.schema: dict[str, Any] = self._validator.schema | {"additionalProperties": False}
        self.schema.pop("description", None)
        self.defaults = _as_json(self._defaults)
        for key, value in self.defaults.items():
            self.schema["properties"].get(key, {}).setdefault("default", value)

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The values that the function would get. Raises `ToolError` for the model to read."""
        known = self.schema["properties"]
        if unknown := [name for name in arguments if name not in known]:
            raise ToolError(
                f"unknown argument {', '.join(map(repr, unknown))[:200]}; "
                f"{self._name} takes {', '.join(known) or 'no arguments'}"
            )
        values: dict[str, Any] = self._validator.validate(arguments)
        return self._defaults | values

    def arrange(self, values: dict[str, Any], ctx: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        keywords = values | dict.fromkeys(self._context, ctx)
        return [keywords.pop(name) for name in self._positional], keywords

    def _annotation(
        self, parameter: inspect.Parameter, source: Any, scope: Mapping[str, Any]
    ) -> Any:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise self._unusable(parameter.name, "is variadic", "Take a list or a dict instead")
        if parameter.annotation is _EMPTY:
            if parameter.name in ("self", "cls"):
                raise self._unusable(parameter.name, "is unbound", "Use tool(instance.method)")
            return Any
        holder = type("Holder", (), {"__annotations__": {"hint": parameter.annotation}})
        module = getattr(source, "__globals__", None) or vars(sys.modules[source.__module__])
        try:
            hints = typing.get_type_hints(holder, module, dict(scope), include_extras=True)
        except Exception as error:
            problem = f"has an annotation that cannot be resolved ({error})"
            way_out = "Define or import the type before the tool, and not under TYPE_CHECKING"
            raise self._unusable(parameter.name, problem, way_out) from error
        return hints["hint"]

    def _field(
        self, parameter: inspect.Parameter, annotation: Any, described: dict[str, str]
    ) -> Any:
        extras = getattr(annotation, "__metadata__", ())
        if isinstance(parameter.default, FieldInfo):
            extras = (*extras, parameter.default)
            annotation = Annotated[annotation, parameter.default]
        texts = [extra for extra in extras if isinstance(extra, str)]
        has_own = any(isinstance(extra, FieldInfo) and extra.description for extra in extras)
        if text := " ".join(texts) or (None if has_own else described.get(parameter.name)):
            annotation = Annotated[annotation, Field(description=text)]
        if parameter.default is _EMPTY or isinstance(parameter.default, FieldInfo):
            return annotation
        self._defaults[parameter.name] = parameter.default
        return NotRequired[annotation]

    def _build(self, fields: dict[str, Any]) -> Validator:
        try:
            return _validator(fields)
        except PydanticUserError as error:
            culprit = next((name for name in fields if not _works({name: fields[name]})), "?")
            problem = f"has a type that a model cannot write as JSON ({_first_sentence(error)})"
            way_out = "Use a simpler type, or pass the object in Session(deps=...) and ToolContext"
            raise self._unusable(culprit, problem, way_out) from error

    def _unusable(self, parameter: str, problem: str, way_out: str) -> ConfigurationError:
        return ConfigurationError(
            f"Parameter {parameter!r} of tool {self._name!r} {problem}. {way_out}."
        )


def _source(function: Any) -> Any:
    """The object that has the docstring and the module: under partials, wrappers and instances."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """What a partial has fixed is not for the model to change, or even to see."""
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    return [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]


def _is_context(annotation: Any) -> bool:
    return annotation is ToolContext or ToolContext in typing.get_args(annotation)


def _read_docstring(source: Any) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, in the Google, NumPy or Sphinx style."""
    text = inspect.getdoc(source) or ""
    parsed = docstring_parser.parse(text)
    described = {p.arg_name: " ".join((p.description or "").split()) for p in parsed.params}
    if not described:
        return text, {}
    description = (parsed.description or "").strip()
    if parsed.returns and parsed.returns.description:
        description += f"\n\nReturns: {parsed.returns.description}"
    return description.strip(), described


def _validator(fields: dict[str, Any]) -> Validator:
    # A TypedDict takes any name, such as `json` or `_path`. A pydantic model does not.
    make: Any = TypedDict
    return Validator(make("Arguments", fields))


def _works(fields: dict[str, Any]) -> bool:
    try:
        _validator(fields)
    except PydanticUserError:
        return False
    return True


def _first_sentence(error: PydanticUserError) -> str:
    return re.split(r"\. |\n", error.message, maxsplit=1)[0]


def _as_json(defaults: dict[str, Any]) -> dict[str, Any]:
    """The defaults that JSON can show."""
    shown = {}
    for name, value in defaults.items():
        try:
            shown[name] = msgspec.json.decode(msgspec.json.encode(value, order="deterministic"))
        except (TypeError, ValueError):
            continue
    return shown
