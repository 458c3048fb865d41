"""Make a public class or function whole in the reference, and keep private names out of it.

This griffe extension changes what was read from the source, before mkdocstrings renders that.
"""

from __future__ import annotations

import re
import runpy
from collections.abc import Collection
from pathlib import Path

from griffe import (
    Alias,
    Attribute,
    Class,
    Docstring,
    ExprName,
    Extension,
    Function,
    Module,
    Object,
    Parameter,
    ParameterKind,
    Parameters,
)

# Those that tell a reader how to call it.
_LABELS = {"abstractmethod", "async", "classmethod", "property", "staticmethod"}
_HEADING = "Attributes:\n"
_ATTRIBUTES = re.compile(rf"^{_HEADING}((?:    .*\n?)+)", re.MULTILINE)


class Complete(Extension):
    def on_package(self, *, pkg: Module, **_: object) -> None:
        # griffe loads this file by its path, so its neighbours cannot be imported.
        modules_in = runpy.run_path(str(Path(__file__).with_name("public.py")))["modules_in"]
        source = Path(str(pkg.filepath)).parents[1]
        modules = [pkg.modules_collection[name] for name in modules_in(source)]
        exported = [module[str(name)] for module in modules for name in module.exports or ()]
        _complete({each.final_target if each.is_alias else each for each in exported})


def _complete(members: Collection[Object]) -> None:
    public = {member.path for member in members}
    classes = [member for member in members if isinstance(member, Class)]
    hidden = {cls.path: [base for base in cls.mro() if base.path not in public] for cls in classes}
    for cls in classes:
        if "msgspec.Struct" in ancestry(cls):
            _add_constructor(cls)
        if any(name.startswith("enum.") for name in ancestry(cls)):
            _show_values(cls)
        for base in hidden[cls.path]:
            _inherit(cls, base)
    for member in members:
        for each in [member, *member.members.values()]:
            function = each.final_target if isinstance(each, Alias) else each
            if isinstance(function, Function):
                _hide_private_names(function)
            function.labels &= _LABELS
    for cls in classes:
        absorbed = {base.path for base in hidden[cls.path]}
        cls.bases = [base for base in cls.bases if _path(base) not in absorbed]


def ancestry(cls: Class) -> set[str]:
    """The full names of all its bases, those outside the library too."""
    return {_path(base) for each in [cls, *cls.mro()] for base in each.bases}


def _path(base: object) -> str:
    return str(getattr(base, "canonical_path", base))


def _add_constructor(cls: Class) -> None:
    """msgspec makes one from the fields, as `dataclass` does, but griffe knows only the latter."""
    members = {name: m for each in [*cls.mro()[::-1], cls] for name, m in each.members.items()}
    by_name = str(cls.keywords.get("kw_only")) == "True"
    kind = ParameterKind.keyword_only if by_name else ParameterKind.positional_or_keyword
    fields = [
        Parameter(name, annotation=member.annotation, default=member.value, kind=kind)
        for name, member in members.items()
        if isinstance(member, Attribute) and "instance-attribute" in member.labels
    ]
    cls.set_member("__init__", Function("__init__", parameters=Parameters(*fields), lineno=0))


def _show_values(cls: Class) -> None:
    for value in cls.attributes.values():
        value.docstring = value.docstring or Docstring("")


def _inherit(cls: Class, base: Class) -> None:
    """A base that has no page of its own is described as part of its subclasses."""
    for name, member in base.members.items():
        if name not in cls.members:
            cls.set_member(name, Alias(name, member))
            cls.members[name].public = not name.startswith("_")
    inherited = base.docstring and _ATTRIBUTES.search(base.docstring.value)
    if inherited and cls.docstring:
        before, _, own = cls.docstring.value.partition(_HEADING)
        cls.docstring.value = f"{before.rstrip()}\n\n{_HEADING}{inherited[1].rstrip()}\n{own}"


def _hide_private_names(function: Function) -> None:
    shown = [each for each in function.parameters if not each.name.startswith("_")]
    for each in shown:
        if isinstance(each.default, ExprName) and each.default.name.isupper():
            each.default = _value(each.default, function)
    function.parameters = Parameters(*shown)


def _value(constant: ExprName, function: Function) -> str:
    """A default is of more use to a reader than the name of the constant that holds it."""
    try:
        return str(function.modules_collection[constant.canonical_path].value or "...")
    except KeyError:
        return "..."
