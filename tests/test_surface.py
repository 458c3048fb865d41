"""What users may rely on. A line may be added to this snapshot; none may change or go."""

import enum
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import typing
from dataclasses import is_dataclass

import pytest
import typer.main

from sitegen.public import PUBLIC
from synaptum import integrations
from synaptum.cli.app import make_app

INTEGRATIONS = [
    f"synaptum.integrations.{each.name}"
    for each in pkgutil.iter_modules(integrations.__path__)
    if not each.name.startswith("_")
]


def exported(module_name):
    module = importlib.import_module(module_name)
    return {name: getattr(module, name) for name in module.__all__}


def signature(name, function):
    """Without annotations, whose spelling differs between Pythons."""
    found = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty)
        for each in found.parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    shown = found.replace(parameters=parameters, return_annotation=found.empty)
    return f"{'async ' * inspect.iscoroutinefunction(function)}{name}{shown}"


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("synaptum")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    for base in ours:
        if inspect.isfunction(init := vars(base).get("__init__")) and not is_dataclass(base):
            names |= set(re.findall(r"self\.([a-z]\w*)", inspect.getsource(init)))
    return {name: inspect.getattr_static(kind, name, None) for name in sorted(names)}


def describe(name, thing):
    if names := [getattr(each, "__name__", each) for each in typing.get_args(thing)]:
        return [f"{name} = {' | '.join(names)}"]
    if not inspect.isclass(thing):
        return [signature(name, thing)]
    if issubclass(thing, enum.Enum):
        return [f"{name}.{each.name} = {each.value!r}" for each in thing]
    if issubclass(thing, Exception):
        made = signature("", thing.__init__) if inspect.isfunction(thing.__init__) else ""
        return [f"{name}{made} < {thing.__base__.__name__}"]
    is_made_by_users = name not in ("Gateway", "Run", "RunState", "Tool")
    lines = [signature(name, thing) if is_made_by_users else name]
    for member, value in members(thing).items():
        if inspect.isfunction(value) or isinstance(value, classmethod):
            lines.append("    " + signature(f".{member}", getattr(thing, member)))
        elif not (is_made_by_users and member in inspect.signature(thing).parameters):
            lines.append(f"    .{member}")
    return lines


@pytest.mark.parametrize("module", [*PUBLIC, *INTEGRATIONS])
def test_names_and_signatures(module, snapshot):
    found = exported(module)
    assert "\n".join(line for name in found for line in describe(name, found[name])) == snapshot
    named = {name: thing for name, thing in found.items() if not typing.get_args(thing)}
    assert [name for name, thing in named.items() if not (thing.__doc__ or "").strip()] == []


def test_commands_and_flags(snapshot):
    commands = typer.main.get_command(make_app()).commands
    lines = [
        " ".join([name, *("/".join(each.opts + each.secondary_opts) for each in command.params)])
        for name, command in commands.items()
    ]
    assert "\n".join(lines) == snapshot


def test_importing_loads_nothing_heavy():
    program = "import sys, synaptum, synaptum.testing, synaptum.control; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "synaptum.agent" in loaded
    assert not {"pydantic", "httpx", "typer", "rich", "pytest", "mkdocs", "psycopg"} & set(loaded)
