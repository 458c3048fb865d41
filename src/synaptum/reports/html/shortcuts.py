"""Links to the steps that a reader looks for: approvals, waits and errors."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from synaptum.reports.html.bill import Bill
from synaptum.reports.html.elements import el
from synaptum.reports.timeline import Entry, Wording
from synaptum.values.steps import ApprovalStep, DelegateStep, Phase, Step, ToolStep
from synaptum.values.text import preview

_IN_SIGHT = 6
_FITS_A_SCREEN = 20
_LONGEST_NAME = 40


def shortcuts(entries: Sequence[Entry], bill: Bill, anchor: str, say: Wording) -> Element | None:
    def link(entry: Entry) -> Element:
        step, text = entry.source, bill.name(entry)
        if isinstance(step, ApprovalStep | ToolStep | DelegateStep):
            text = f"{preview(step.call.name, _LONGEST_NAME)}, {text}"
        return el(f"a.note.{entry.tone}", text, href=f"#{anchor}-{entry.key}", title=entry.note)

    names = say("Approvals Waits Errors", "Aprobaciones Esperas Errores").split()
    lines = [
        _line(name, [link(entry) for entry in found], say)
        for name, wanted in zip(names, (_is_approval, _is_wait, _is_error), strict=True)
        if (found := list(filter(wanted, entries)))
    ]
    if len(entries) > _FITS_A_SCREEN:
        end = el(
            "a.note", say("the last step", "el último paso"), href=f"#{anchor}-{entries[-1].key}"
        )
        lines.append(_line(say("Go to", "Ir a"), [end], say))
    return el("div.jumps", *lines) if lines else None


def _line(name: str, links: Sequence[Element], say: Wording) -> Element:
    """The latest are in sight, and the others are folded."""
    earlier, count = links[:-_IN_SIGHT], len(links) - _IN_SIGHT
    label = say.count(count, ("earlier", "earlier"), ("anterior", "anteriores"))
    folded = el("details.more", el("summary", label), *earlier) if earlier else None
    return el("div.shortcuts", el("span", name), folded, *links[-_IN_SIGHT:])


def _is_approval(entry: Entry) -> bool:
    return isinstance(entry.source, ApprovalStep)


def _is_wait(entry: Entry) -> bool:
    """For an answer, or for someone to say whether an effect happened."""
    if not isinstance(step := entry.source, ToolStep | DelegateStep):
        return False
    asked = isinstance(step, ToolStep) and step.waits_for is not None
    return asked or step.phase is Phase.WAITING or step.settled_by is not None


def _is_error(entry: Entry) -> bool:
    return entry.tone == "bad" and isinstance(entry.source, Step) and not _is_approval(entry)
