"""The examples that came with this copy of Synaptum."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import synaptum
from synaptum.cli.errors import CommandError, suggestion

_PACKAGE = Path(synaptum.__file__).parent
# A wheel carries them inside the package, and a checkout beside src/.
_PLACES = (_PACKAGE / "_examples", _PACKAGE.parents[1] / "examples")


@dataclass(frozen=True)
class Template:
    """An example. Its name is its path without the suffix: `agents/01_one_agent_one_tool`."""

    name: str
    source: bytes

    @property
    def title(self) -> str:
        return (ast.get_docstring(ast.parse(self.source)) or self.name).partition("\n")[0]

    @property
    def how_to_start(self) -> str:
        """The text of an application's section "Start it", which becomes part of its README."""
        found = re.search(r"^# %% Start it\n((?:#.*\n)+)", self.source.decode(), re.MULTILINE)
        return re.sub(r"(?m)^# ?", "", found[1]) if found else ""


def templates() -> list[Template]:
    root = next((place for place in _PLACES if place.is_dir()), None)
    if root is None:
        raise CommandError("This copy of Synaptum has lost its examples. Install it again.")
    names = sorted(path.relative_to(root).with_suffix("").as_posix() for path in root.rglob("*.py"))
    return [
        Template(name, (root / f"{name}.py").read_bytes())
        for name in names
        if not re.search(r"(^|/)[_.]", name)
    ]


def find(typed: str) -> Template:
    """By its name or path. The folder may be left out, and so may the number or the words."""
    wanted = typed.replace("\\", "/").strip("/").removeprefix("examples/").removesuffix(".py")
    known = templates()
    words = r"(_[^/]*)?" if wanted.rpartition("/")[2].isdigit() else ""
    pattern = rf"(^|/)(\d+_)?{re.escape(wanted)}{words}$"
    found = [each for each in known if re.search(pattern, each.name)]
    if len(found) == 1:
        return found[0]
    if found:
        names = " and ".join(each.name for each in found)
        raise CommandError(f"{typed!r} fits {names}. Give the whole name.")
    near = suggestion(wanted, [each.name for each in known])
    raise CommandError(f"There is no example {typed!r}.{near} `synaptum new` lists them.")
