"""The section of an example's page that draws its runs."""

from __future__ import annotations

from sitegen import files
from sitegen.words import WORDS
from synaptum.literate.catalogue import Catalogue
from synaptum.literate.labels import Language
from synaptum.literate.page import document
from synaptum.literate.parse import Example
from synaptum.literate.run import Run
from synaptum.literate.runs.drawing import draw
from synaptum.literate.runs.journals import choose, journals, noted
from synaptum.literate.site import Addition
from synaptum.reports import html

_STYLESHEET = "assets/run-view.css"


def drawings(catalogue: Catalogue) -> Addition:
    files.write(_STYLESHEET, html.stylesheet())
    files.config().extra_css.append(_STYLESHEET)

    def render(example: Example, run: Run) -> str:
        return section(run, catalogue.folder(example.key).language)

    return Addition("output", render)


def section(run: Run, language: Language) -> str:
    found = journals(noted(run.captured))
    if not found:
        return ""
    words, chosen = WORDS[language], choose(found)
    some = words.some_runs.format(made=len(found), shown=len(chosen))
    blocks = [f"## {words.see_the_run}", words.about_runs, some if chosen != found else ""]
    return document([*blocks, *draw(found, "run", language)])
