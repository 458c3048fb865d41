"""A program's runs as HTML, for its page and for the copy that a reader runs there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape

from synaptum.literate.runs.journals import Journal, choose, load, titles
from synaptum.reports import html


def draw(found: Sequence[Journal], anchor: str, language: str) -> Iterator[str]:
    """Only the first run is open, so that the program is never far down the page."""
    named = titles(found)
    for number, journal in enumerate(choose(found), start=1):
        state, title = load(journal, found), named[journal]
        view = html.fragment(
            state, anchor=f"{anchor}{number}", title=title, times=False, language=language
        )
        summary = f"<summary>{escape(title)} · {escape(state.agent)}</summary>"
        folded = f'<details class="another-run" data-search-exclude>{summary}{view}</details>'
        yield view if number == 1 else folded
