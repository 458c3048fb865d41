"""The `new` command."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from synaptum.cli.errors import CommandError
from synaptum.cli.terminal import Terminal

_UV = ("uv run agent.py", "uv run pytest")
_PIP = ("python agent.py", "pip install pytest", "pytest")


def new(
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="Where to make the project.")
    ] = None,
    example: Annotated[
        str | None, typer.Option("--from", metavar="EXAMPLE", help="The example to start from.")
    ] = None,
) -> None:
    """Start a project from an example, or list the examples."""
    # Imported here, so that the other commands do not wait for urllib and package metadata.
    from synaptum.cli.new import project, templates
    from synaptum.extending import installed_origin

    out = Terminal()
    if folder is None and example is None:
        rows = [[(each.name, "cyan"), (each.title, "")] for each in templates.templates()]
        out.table(["EXAMPLE", "TITLE"], rows)
        out.line()
        out.line("Start from one with: synaptum new FOLDER --from EXAMPLE")
        return
    if folder is None or example is None:
        raise CommandError("Give FOLDER and --from EXAMPLE. `synaptum new` lists the examples.")
    template = templates.find(example)
    contents = project.project_files(folder.resolve().name, template, installed_origin())
    _require_room(folder, contents)
    project.write(folder, contents)
    out.line(f"Made {folder} from {template.name}. Next:")
    for command in (f"cd {shlex.quote(str(folder))}", *(_UV if shutil.which("uv") else _PIP)):
        out.line((f"  {command}", "cyan"))
    if template.how_to_start:
        out.line("That plays its demonstration. README.md says how to start the application.")


def _require_room(folder: Path, names: Iterable[str]) -> None:
    paths = [folder / name for name in names]
    taken = {path for path in paths if os.path.lexists(path)}
    taken |= {p.parent for p in paths if os.path.lexists(p.parent) and not p.parent.is_dir()}
    if taken:
        raise CommandError(
            f"Nothing was written, because it would replace {', '.join(map(str, sorted(taken)))}. "
            "Choose another folder."
        )
