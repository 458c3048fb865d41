"""The Performance page's chart: a panel of bars for each measure, as SVG."""

from html import escape

from tests.benchmarks.runtimes import OURS

THEMES = {
    "light": {"text": "#12262d", "ours": "#0d9488", "peer": "#b4c3c6"},
    "dark": {"text": "#dce7ea", "ours": "#4fd8c4", "peer": "#4a6069"},
}
_WIDTH, _HEIGHT, _ROW, _NAMES, _LONGEST = 410, 190, 23, 122, 200


def draw(panels, theme):
    """`panels` maps a title to its bars, each a name, a value and the value in words."""
    colours = THEMES[theme]
    height = _HEIGHT * ((len(panels) + 1) // 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * _WIDTH} {height}" '
        f'font-family="system-ui, sans-serif" font-size="13" fill="{colours["text"]}">'
    ]
    for index, (title, bars) in enumerate(panels.items()):
        lines.append(f'<g transform="translate({index % 2 * _WIDTH} {index // 2 * _HEIGHT})">')
        lines.append(f'<text y="18" font-size="14" font-weight="600">{escape(title)}</text>')
        lines += [*_bars(bars, colours), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def _bars(bars, colours):
    """The scale is linear and starts at zero. A sample that ran out of time has no bar."""
    largest = max(value for _, value, _ in bars if value)
    for row, (name, value, words) in enumerate(bars):
        top, length = 32 + row * _ROW, _LONGEST * (value or 0) / largest
        fill = colours["ours" if name == OURS else "peer"]
        line = f'y="{top + 13}" font-weight="{600 if name == OURS else 400}"'
        yield f"<text {line}>{escape(name)}</text>"
        yield f'<rect x="{_NAMES}" y="{top}" width="{length:.1f}" height="17" fill="{fill}"/>'
        yield f'<text x="{_NAMES + length + 6:.1f}" {line}>{escape(words)}</text>'
