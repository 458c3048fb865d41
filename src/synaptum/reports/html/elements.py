"""Building HTML as a tree, so that there is no place to forget an escape."""

from __future__ import annotations

from xml.etree.ElementTree import Element, tostring

from synaptum.reports.timeline import visible

Child = Element | str | None


def el(name: str, /, *children: Child, **attributes: str) -> Element:
    """Make `el("p.note", "text", aria_label="…")`. Its classes get the prefix `sr-`."""
    tag, *classes = name.split(".")
    element = Element(tag, {key.replace("_", "-"): visible(v) for key, v in attributes.items()})
    if classes:
        element.set("class", " ".join(f"sr-{each}" for each in classes))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + visible(child)
        elif child:
            element.text = (element.text or "") + visible(child)
    return element


def serialise(element: Element) -> str:
    """On one line, so that Markdown around it finds no fence, blank line or tab to act on."""
    text = tostring(element, encoding="unicode", method="html")
    return text.replace("\n", "&#10;").replace("\t", "&#9;")
