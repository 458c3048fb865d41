"""Reading a function's signature and docstring as a tool's parameters."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec

from synaptum.tools.context import ToolContext
from synaptum.tools.parameters import Checker, Parameter, unusable
from synaptum.values.errors import ConfigurationError, ToolError

_EMPTY = inspect.Parameter.empty
_PARAMETER_NOTES = re.compile(
    r"^(?:Args|Arguments|Parameters|Params):\n(?:(?:[ \t].*)?\n)*"  # Google
    r"|^Parameters\n-+\n(?:(?!.+\n-+\n).*\n)*"  # NumPy
    r"|^:(?:param|type) .*\n(?:[ \t].*\n)*",  # Sphinx
    re.MULTILINE,
)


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
        self.defaults: dict[str, Any] = {}
        fields = {}
        for parameter in _parameters(function):
            annotation = self._annotation(parameter, source, scope)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(parameter.name)
            if _is_context(annotation):
                self._context.append(parameter.name)
            else:
                fields[parameter.name] = self._field(parameter, annotation, described)
        self.returns = self._returned(function, source, scope)
        self._checker = Checker(name, fields)
        self.is_plain = self._checker.is_plain
        self.schema: dict[str, Any] = self._checker.schema | {"additionalProperties": False}
        self.schema.pop("description", None)
        for key, default in _as_json(self.defaults).items():
            self.schema["properties"][key].setdefault("default", default)

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The values that the function would get. Raises `ToolError` for the model to read."""
        known = self.schema["properties"]
        if not arguments.keys() <= known.keys():
            unknown = ", ".join(repr(name) for name in arguments if name not in known)
            raise ToolError(
                f"unknown argument {unknown[:200]}; "
                f"{self._name} takes {', '.join(known) or 'no arguments'}"
            )
        return self.defaults | self._checker.validate(arguments)

    def arrange(self, values: dict[str, Any], ctx: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        keywords = values | dict.fromkeys(self._context, ctx)
        return [keywords.pop(name) for name in self._positional], keywords

    def _returned(self, function: Callable[..., Any], source: Any, scope: Mapping[str, Any]) -> Any:
        """Only a workflow needs it, so one that cannot be resolved counts as `Any`."""
        annotation = inspect.signature(function).return_annotation
        parameter = inspect.Parameter(
            "result", inspect.Parameter.KEYWORD_ONLY, annotation=annotation
        )
        try:
            return self._annotation(parameter, source, scope)
        except ConfigurationError:
            return Any

    def _annotation(
        self, parameter: inspect.Parameter, source: Any, scope: Mapping[str, Any]
    ) -> Any:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise unusable(
                self._name, parameter.name, "is variadic", "Take a list or a dict instead"
            )
        if parameter.annotation is _EMPTY:
            if parameter.name in ("self", "cls"):
                raise unusable(
                    self._name, parameter.name, "is unbound", "Use tool(instance.method)"
                )
            return Any
        holder = type("Holder", (), {"__annotations__": {"hint": parameter.annotation}})
        module = getattr(source, "__globals__", None) or vars(sys.modules[source.__module__])
        try:
            hints = typing.get_type_hints(holder, module, dict(scope), include_extras=True)
        except Exception as error:
            problem = f"has an annotation that cannot be resolved ({error})"
            way_out = "Define or import the type before the tool, and not under TYPE_CHECKING"
            raise unusable(self._name, parameter.name, problem, way_out) from error
        return hints["hint"]

    def _field(
        self, parameter: inspect.Parameter, annotation: Any, described: dict[str, str]
    ) -> Parameter:
        note, default = described.get(parameter.name), parameter.default
        if type(default).__module__ == "pydantic.fields":  # `n: int = Field(5, gt=0)`
            return Parameter(Annotated[annotation, default], True, note)
        if default is not _EMPTY:
            self.defaults[parameter.name] = default
        return Parameter(annotation, default is _EMPTY, note)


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
    options = (annotation, *typing.get_args(annotation))
    return any((typing.get_origin(each) or each) is ToolContext for each in options)


def _read_docstring(source: Any) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, in the Google, NumPy or Sphinx style."""
    text = inspect.getdoc(source) or ""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    described = {p.arg_name: " ".join((p.description or "").split()) for p in parsed.params}
    # The parser drops the sections that it does not know, so the rest is taken from the text.
    return _PARAMETER_NOTES.sub("", text + "\n").strip() if described else text, described


def _as_json(defaults: dict[str, Any]) -> dict[str, Any]:
    """The defaults that JSON can show."""
    shown = {}
    for name, value in defaults.items():
        try:
            shown[name] = msgspec.json.decode(msgspec.json.encode(value, order="deterministic"))
        except (TypeError, ValueError):
            continue
    return shown
