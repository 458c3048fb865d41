"""The section of an example's page that draws its runs."""

from __future__ import annotations

from html import escape

from sitegen import files
from sitegen.words import WORDS
from synaptum.literate.catalogue import Catalogue
from synaptum.literate.labels import Language
from synaptum.literate.page import document
from synaptum.literate.parse import Example
from synaptum.literate.run import Run
from synaptum.literate.runs.journals import choose, journals, load, noted, titles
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
    words, chosen, named = WORDS[language], choose(found), titles(found)
    some = words.some_runs.format(made=len(found), shown=len(chosen))
    blocks = [f"## {words.see_the_run}", words.about_runs, some if chosen != found else ""]
    for number, journal in enumerate(chosen, start=1):
        state, title = load(journal, found), named[journal]
        view = html.fragment(
            state, anchor=f"run{number}", title=title, times=False, language=language
        )
        # Only the first is open, so that the program is never far down the page.
        summary = f"<summary>{escape(title)} · {escape(state.agent)}</summary>"
        folded = f'<details class="another-run" data-search-exclude>{summary}{view}</details>'
        blocks.append(view if number == 1 else folded)
    return document(blocks)
