"""One program's output and runs as text, for a project that has no site."""

from __future__ import annotations

import os
from pathlib import Path

from synaptum.literate.catalogue import Catalogue
from synaptum.literate.errors import ExampleError
from synaptum.literate.parse import Example, read
from synaptum.literate.run import Run, run
from synaptum.literate.runs.expected import surprise
from synaptum.literate.runs.transcript import transcript


def run_program(file: str | os.PathLike[str]) -> str:
    """Run a program as an example is run, and return what it printed and what its runs did.

    It runs in a new process and an empty folder, where `scripted_or_live` always uses its script.
    The text is the same on every machine, so a test can compare it with a saved copy.

    Args:
        file: The path of a Python script.

    Raises:
        ExampleError: The program failed, or a tool raised an exception that the file does not
            declare in a comment such as `# expected: pay raises TimeoutError`.
    """
    path = Path(file).resolve()
    catalogue = Catalogue.at(path.parent)
    example, result = read(catalogue, path.name), run(catalogue, path.name)
    require_no_surprise(catalogue, example, result)
    text = (
        f"# What it printed\n{result.output}\n\n# What its runs did\n{runs_of(example, result)}\n"
    )
    # The project's folder may be renamed.
    return text.replace(catalogue.shown(path.name), path.name)


def runs_of(example: Example, result: Run) -> str:
    return transcript(result.captured, example.source, result.places)


def require_no_surprise(catalogue: Catalogue, example: Example, result: Run) -> None:
    if problem := surprise(result.captured, example.source):
        raise ExampleError(catalogue.shown(example.key), problem)
