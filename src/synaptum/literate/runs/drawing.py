"""A program's runs as HTML, for its page and for the copy that a reader runs there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape

from synaptum import Price
from synaptum.literate.runs.journals import Journal, choose, load, titles
from synaptum.reports import html


def draw(found: Sequence[Journal], anchor: str, language: str, prices: Price) -> Iterator[str]:
    """Only the first run is open, so that the program is never far down the page."""
    named = titles(found)
    for number, journal in enumerate(choose(found), start=1):
        state, title = load(journal, found), named[journal]
        view = html.fragment(
            state,
            anchor=f"{anchor}{number}",
            title=title,
            times=False,
            language=language,
            prices=prices,
        )
        summary = f"<summary>{escape(title)} · {escape(state.agent)}</summary>"
        yield view if number == 1 else f'<details class="another-run">{summary}{view}</details>'
