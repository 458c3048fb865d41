"""Capping a tool's result: its head, a notice and its tail."""

from __future__ import annotations

from synaptum.values.language import number, say
from synaptum.values.limits import require_number
from synaptum.values.messages import Content, Text, ToolResult, Value


class Cut(Value, frozen=True):
    """Keep `head` characters, put `notice`, and keep the last `tail`."""

    head: int
    notice: str
    tail: int


def cap_tool_output(result: ToolResult, max_chars: int | None = 16_000) -> ToolResult:
    """Shorten a result's text to exactly `max_chars`, notice included, by cutting its middle.

    Both ends stay, because a listing says what it is at the top and a log fails at the bottom.
    Images and documents stay too. A result that fits is returned as it is.
    """
    if max_chars is not None:
        require_number("max_chars", max_chars, least=1)
    return apply_cut(result, plan_cut(len(result.text), max_chars))


def plan_cut(total: int, max_chars: int | None) -> Cut | None:
    if max_chars is None or total <= max_chars:
        return None
    less, of = number(total - max_chars), number(total)
    notice = say(
        f"\n[… trimmed by {less} of {of} characters. "
        "Ask for a specific range if you need what is missing …]\n",
        f"\n[… recortado: {less} de {of} caracteres. "
        "Pide un rango concreto si necesitas lo que falta …]\n",
    )
    if len(notice) > max_chars:
        notice = "…"
    kept = max_chars - len(notice)
    return Cut(kept // 2, notice, kept - kept // 2)


def apply_cut(result: ToolResult, cut: Cut | None) -> ToolResult:
    if cut is None:
        return result
    text = result.text
    short = Text(text[: cut.head] + cut.notice + text[len(text) - cut.tail :])
    others: list[Content] = [part for part in result.content if not isinstance(part, Text)]
    return ToolResult(result.call_id, (short, *others), result.is_error)
