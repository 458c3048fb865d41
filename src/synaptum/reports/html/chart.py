"""The context per turn: the size of each real request, and the tokens reported for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from synaptum.reports.html.elements import el
from synaptum.reports.timeline import Entry, Wording
from synaptum.values.steps import ModelStep
from synaptum.values.usage import Usage

_TOP, _BASE, _HEIGHT = 18, 108, 126  # In pixels. Widths are percentages, so text never stretches.
_MOST_LABELLED = 7
_MOST_SPACED = 100


class _Bar(NamedTuple):
    """`total` is `None` where it was not measured. `reused` is the part drawn pale."""

    target: str
    total: int | None
    reused: int


def turns(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The attempts at each of the run's own turns.

    A turn that overflowed goes on under another step id if a summary comes in between.
    """
    found: list[list[Entry]] = [[]]
    for entry in entries:
        if isinstance(step := entry.source, ModelStep) and not (step.summary or entry.path):
            found[-1].append(entry)
            if step.response:
                found.append([])
    return [attempts for attempts in found if attempts]


def charts(entries: Sequence[Entry], anchor: str, say: Wording) -> Element | None:
    sizes, tokens, usages = [], [], []
    for attempts in turns(entries):
        last, changes = attempts[-1], [each.change for each in attempts if each.change]
        assert isinstance(last.source, ModelStep)
        target, usage = f"#{anchor}-{last.key}", last.source.usage
        sizes.append(_Bar(target, changes[-1].size, min(each.kept for each in changes)))
        tokens.append(_Bar(target, usage.input, usage.cache_read or 0))
        usages.append(usage)
    if not sizes:
        return None
    sent = say("Characters sent per turn", "Caracteres enviados por turno")
    start = say("unchanged start", "inicio sin cambios")
    fresh = say("new or rewritten", "nuevo o reescrito")
    return el("div.charts", _figure(sent, (start, fresh), sizes, say), _tokens(tokens, usages, say))


def _tokens(bars: Sequence[_Bar], usages: Sequence[Usage], say: Wording) -> Element:
    title = say("Input tokens, as reported", "Tokens de entrada declarados")
    if any(usage.estimated for usage in usages):
        title = say("Input tokens, estimated", "Tokens de entrada estimados")
    rest = say("not from cache", "sin caché")
    if any(usage.input is not None and usage.cache_read is None for usage in usages):
        rest = say("cache unmeasured or unused", "caché sin medir o sin usar")
    return _figure(title, (say("from cache", "de caché"), rest), bars, say)


def _figure(title: str, legend: tuple[str, str], bars: Sequence[_Bar], say: Wording) -> Element:
    caption = el("div.caption", title)
    measured = [bar.total for bar in bars if bar.total is not None]
    if not measured:
        nothing = say("Unmeasured: no reply had a count.", "Sin medir: ninguna respuesta los dio.")
        return el("div.chart", caption, el("div.unmeasured", nothing))
    peak = max(measured)
    plot = el(
        "svg",
        *_axes(len(bars), peak, say),
        *(_bar(bar, n, len(bars), peak, say) for n, bar in enumerate(bars)),
        width="100%",
        height=str(_HEIGHT),
        role="img",
        aria_label=f"{title}: {say.number(min(measured))} – {say.number(peak)}",
    )
    keys = [el("span.key.reused", legend[0]), el("span.key.fresh", legend[1])]
    if len(measured) < len(bars):
        keys.append(el("span.key.gap", say.number(None)))
    return el("div.chart", caption, plot, el("div.legend", *keys))


def _axes(count: int, peak: int, say: Wording) -> list[Element]:
    base = _rule(_BASE)
    if count <= _MOST_LABELLED:  # Each bar has its own labels.
        return [base]
    return [
        base,
        _rule(_TOP),
        el("text", say.number(peak), x="0", y=str(_TOP - 5)),
        el("text", say("turn 1", "turno 1"), x="0", y=str(_HEIGHT - 3)),
        el("text", say.number(count), x="100%", y=str(_HEIGHT - 3), text_anchor="end"),
    ]


def _rule(y: int) -> Element:
    return el("line", x1="0", x2="100%", y1=f"{y}.5", y2=f"{y}.5")


def _bar(bar: _Bar, index: int, count: int, peak: int, say: Wording) -> Element:
    slot = 100 / count
    # Crowded bars overlap a little, or the seams between them would show as stripes.
    width = min(slot * 0.7, 14) if count <= _MOST_SPACED else slot + 0.15
    middle, scale = slot * (index + 0.5), (_BASE - _TOP) / (peak or 1)

    def rect(kind: str, low: float, high: float) -> Element | None:
        place = {"x": f"{middle - width / 2:.2f}%", "y": f"{_BASE - high:.1f}"}
        size = {"width": f"{width:.2f}%", "height": f"{high - low:.1f}"}
        return el(f"rect.{kind}", **place, **size) if high > low else None

    top = 4 if bar.total is None else bar.total * scale
    reused = min(bar.reused * scale, top)
    shapes = [rect("reused", 0, reused), rect("fresh", reused, top)]
    if bar.total is None:
        shapes = [rect("gap", 0, top)]
    if count <= _MOST_LABELLED:
        value = "?" if bar.total is None else say.number(bar.total)
        shapes += [
            el("text", text, x=f"{middle:.2f}%", y=f"{y:.0f}", text_anchor="middle")
            for text, y in ((value, _BASE - top - 5), (str(index + 1), _HEIGHT - 3))
        ]
    tip = f"{say('Turn', 'Turno')} {say.number(index + 1)}: {say.number(bar.total)}"
    # The steps below are the keyboard's way in: a thousand bars must not be a thousand stops.
    return el("a", el("title", tip), *shapes, href=bar.target, tabindex="-1")
