"""Where a page of the site shows text and pictures. All of it is pure.

Each piece stands under the code that made it, and "What it prints" has the first lines. When only
one section prints, "What it prints" has all the text instead, so that none is there twice.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import quote

from synaptum.literate.labels import Labels
from synaptum.literate.run import Output, Picture
from synaptum.literate.text import fenced, inline

_EXCERPT_LINES = 8
_TOP = "output"


@dataclass(frozen=True)
class Layout:
    top: list[str]
    """The blocks of "What it prints"."""
    below: dict[int, list[str]]
    """The blocks that follow each section, by the line where it starts."""


def lay_out(key: str, outputs: Sequence[Output], labels: Labels) -> Layout:
    images: dict[int, list[str]] = {output.line: [] for output in outputs}
    for number, (line, name, picture) in enumerate(pictures(key, outputs), start=1):
        description = inline(picture.name or labels.figure.format(number=number))
        link = quote(PurePosixPath(name).name)
        images[line] += ['<div class="example-picture"></div>', f"![{description}]({link})"]
    printing = [output for output in outputs if output.text]
    drawing = [output for output in outputs if output.pictures]
    if not printing and not drawing:
        return Layout([labels.silent], {})
    if len(outputs) == 1:
        return Layout([*_text(outputs[0], _TOP), *images[outputs[0].line]], {})
    if len(printing) == 1:
        top = _text(printing[0], _TOP)
        below = {printing[0].line: [labels.printed_above.format(anchor=_TOP)]}
    elif printing:
        top = [*_excerpt(printing), labels.continues.format(anchor=_anchor(printing[0]))]
        below = {output.line: _text(output, _anchor(output)) for output in printing}
    else:
        top = [*images[drawing[0].line][:2], labels.only_pictures.format(anchor="pictures")]
        below = {drawing[0].line: ['<div id="pictures"></div>']}
    return Layout(top, {line: [*below.get(line, []), *shown] for line, shown in images.items()})


def pictures(key: str, outputs: Sequence[Output]) -> Iterator[tuple[int, str, Picture]]:
    """Each picture, with its section's line and its key in the site."""
    found = ((output.line, picture) for output in outputs for picture in output.pictures)
    for number, (line, picture) in enumerate(found, start=1):
        yield line, f"{key.removesuffix('.py')}.{number}.{picture.format}", picture


def _anchor(output: Output) -> str:
    return f"{_TOP}-{output.line}"


def _text(output: Output, anchor: str) -> list[str]:
    marker = f'<div class="example-output" id="{anchor}"></div>'
    return [marker, _block(output.text.split("\n"), output.html)] if output.text else []


def _excerpt(outputs: Sequence[Output]) -> list[str]:
    lines = [line for output in outputs for line in output.text.split("\n")]
    html = [line for output in outputs for line in output.html]
    end = min(_EXCERPT_LINES, len(lines) // 2)
    return ['<div class="example-excerpt"></div>', _block([*lines[:end], "…"], [*html[:end], "…"])]


def _block(lines: Sequence[str], html: Sequence[str]) -> str:
    if not any("<span" in line for line in html):
        return fenced("\n".join(lines), "text")
    # On one line, so that Markdown finds no fence or tab in it.
    code = "&#10;".join(html).replace("\t", "&#9;")
    block = f'<pre><code class="nohighlight">{code}</code></pre>'
    return f'<div class="language-text highlight">{block}</div>'
