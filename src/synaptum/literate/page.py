"""An example and its output, as Markdown.

`parts` is pure, and is all that a snapshot holds. Whatever depends on the rest of the site is an
`Addition`, which only the site has. A snapshot has the output as one block of plain text; the site
has it section by section, with colours and pictures.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import quote

from synaptum.literate.catalogue import Catalogue
from synaptum.literate.errors import ExampleError
from synaptum.literate.outputs import Layout, lay_out
from synaptum.literate.parse import Example, Section, read
from synaptum.literate.run import Run, run
from synaptum.literate.text import fenced, inline

Part = Literal["introduction", "command", "output", "program", "teaches", "file"]


@dataclass(frozen=True)
class Addition:
    """Something that the site shows on each page, and that snapshots leave out.

    Attributes:
        after: The part of the page that it follows.
        render: Gives its Markdown or HTML, or "" for a page that needs none.
        observer: A Python file that runs first in each of an example's processes. It must print
            nothing. The text files that it writes in the folder named by its global `CAPTURED`
            reach `render` as `run.captured`, and are cached with the output.
    """

    after: Part
    render: Callable[[Example, Run], str]
    observer: Path | None = None


class Replacement(Addition):
    """An addition that the site shows in place of the part named by `after`, heading included."""


def to_markdown(file: str | os.PathLike[str], examples: str | os.PathLike[str]) -> str:
    """Run the example in `file`, which is somewhere in the folder `examples`, and return its page.

    Raises:
        ExampleError: The example cannot be read, or it fails.
    """
    catalogue = Catalogue.at(examples)
    path = Path(file).parent.resolve() / Path(file).name
    if not path.is_relative_to(catalogue.root):
        raise ExampleError(file, f"this is not in {catalogue.root}. Name a folder that holds it.")
    key = path.relative_to(catalogue.root).as_posix()
    return render(catalogue, read(catalogue, key), run(catalogue, key))


def render(
    catalogue: Catalogue, example: Example, result: Run, additions: Sequence[Addition] = ()
) -> str:
    blocks = []
    for name, part in parts(catalogue, example, result).items():
        here = [added for added in additions if added.after == name]
        instead = [added for added in here if isinstance(added, Replacement)]
        blocks += [added.render(example, result) for added in instead] or part
        blocks += [added.render(example, result) for added in here if added not in instead]
    return document(blocks)


def parts(catalogue: Catalogue, example: Example, result: Run) -> dict[Part, list[str]]:
    settings, labels = catalogue.settings, catalogue.labels(example.key)
    shown = catalogue.shown(example.key)
    link = f"[{inline(shown)}]({quote(PurePosixPath(example.key).name)})"
    layout = _layout(catalogue, example, result)
    program = [block for section in example.sections for block in _section(section, "###", layout)]
    note = labels.not_run if catalogue.options(example.key).skip else labels.note
    return {
        "introduction": [
            f"# {inline(example.title)}",
            f"> {note.format(link=link)}",
            example.introduction,
        ],
        "command": [
            f"## {labels.how_to_run}",
            fenced(f"{settings.command} {shlex.quote(shown)}", "sh"),
            settings.how_to_run.get(catalogue.folder(example.key).language, "").strip(),
        ],
        "output": [f"## {labels.prints}", *layout.top],
        "program": [f"## {labels.program}", *program] if program else [],
        "teaches": _section(example.teaches, "##", layout) if example.teaches else [],
        "file": [f"## {labels.whole_file}", labels.download.format(link=link)],
    }


def document(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def page_of(key: str) -> str:
    return key.removesuffix(".py") + ".md"


def _layout(catalogue: Catalogue, example: Example, result: Run) -> Layout:
    options, labels = catalogue.options(example.key), catalogue.labels(example.key)
    if options.skip:
        reason = "" if options.skip is True else options.skip
        return Layout([f"{labels.skipped} {reason}".strip()], {})
    if result.sections:
        layout = lay_out(example.key, result.sections, labels)
    else:
        layout = Layout([fenced(result.output, "text") if result.output else labels.silent], {})
    return Layout([labels.fails, *layout.top], layout.below) if options.fails else layout


def _section(section: Section, level: str, layout: Layout) -> list[str]:
    return [
        section.heading and f"{level} {inline(section.heading)}",
        section.prose,
        section.code and fenced(section.code, "python"),
        *(layout.below.get(section.line, []) if section.code else []),
    ]
