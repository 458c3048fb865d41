"""A terminal's colours, as HTML."""

from __future__ import annotations

import html
from collections.abc import Callable
from itertools import pairwise

from rich.ansi import AnsiDecoder
from rich.color import parse_rgb_hex
from rich.style import Style
from rich.terminal_theme import TerminalTheme

from synaptum.literate.text import printable, without_escapes

# Readable on the dark background that output has in every theme.
_NORMAL = "4a5c62 ff7b72 6fdd8b e8c55a 79b8ff d9a5ff 5fd7d7 d7e6e6"
_BRIGHT = "93a7ad ffa198 9af0ae f7df8e a5d0ff e8c7ff 9beaea ffffff"
_THEME = TerminalTheme(
    parse_rgb_hex("0c181d"),
    parse_rgb_hex("d7e6e6"),
    [*map(parse_rgb_hex, _NORMAL.split())],
    [*map(parse_rgb_hex, _BRIGHT.split())],
)


class Painter:
    """Make one for each run, because a colour lasts until it is changed."""

    def __init__(self, tidy: Callable[[str], str]) -> None:
        self._decoder, self._tidy = AnsiDecoder(), tidy

    def paint(self, printed: bytes, plain: str) -> list[str]:
        """HTML for each line of `plain`, which is how `printed` reads without its colours."""
        text = without_escapes(printed.decode("utf-8", "backslashreplace"), keep_colours=True)
        lines = [self._pieces(line) for line in text.split("\n")]
        first = next((number for number, pieces in enumerate(lines) if pieces), 0)
        return [*map(_html, lines[first:], plain.split("\n"))]

    def _pieces(self, line: str) -> list[tuple[str, str]]:
        """The line's last state, as pieces of text, each with its CSS."""
        pieces: list[tuple[str, str]] = []
        for state in line.split("\r"):
            text = self._decoder.decode_line(state)
            css = {
                span.start: span.style.get_html_style(_THEME)
                for span in text.spans
                if isinstance(span.style, Style)
            }
            cuts = sorted({0, len(text), *css, *(span.end for span in text.spans)})
            pieces = [
                (self._tidy(printable(text.plain[start:end])), css.get(start, ""))
                for start, end in pairwise(cuts)
            ] or pieces
        return pieces


def _html(pieces: list[tuple[str, str]], plain: str) -> str:
    # A path that changes colour halfway was not shortened. The text matters more than its colours.
    if "".join(text for text, _ in pieces) != plain:
        return html.escape(plain)
    return "".join(
        f'<span style="{css}">{html.escape(text)}</span>' if css else html.escape(text)
        for text, css in pieces
    )
