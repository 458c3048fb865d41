"""The timeline's rows. What a step says is decided in `reports.timeline.describe`."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Container, Iterable, Iterator
from xml.etree.ElementTree import Element

from synaptum.journal.run_state import TaskState
from synaptum.reports.html.elements import el
from synaptum.reports.timeline import Block, Entry, Wording, moment
from synaptum.values.messages import Image

_LONGEST_REPEAT = 400
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # Not SVG, which is a program.


class Rows:
    """Draws entries in order. A long text is drawn once, and linked to from then on."""

    def __init__(self, anchor: str, say: Wording, times: bool) -> None:
        self._anchor, self._say, self._times = anchor, say, times
        self._drawn: dict[str | Image, Entry] = {}

    def all(self, entries: Iterable[Entry], opened: Container[str]) -> Element:
        """Each sub-agent's rows are in a box of their own, under the step that delegated to it."""
        boxes = [el("div.steps")]
        for entry in entries:
            del boxes[len(entry.path) + 1 :]
            if len(boxes) == len(entry.path):
                boxes.append(el("div.child", role="group", aria_label=entry.run.agent))
                boxes[-2].append(boxes[-1])
            boxes[-1].append(self._row(entry, opened=entry.key in opened))
        return boxes[0]

    def _row(self, entry: Entry, *, opened: bool) -> Element:
        at = entry.at if self._times else None
        line = el(
            "summary",
            el("span.number", entry.step_id.partition("-")[0]),
            el("span.kind", entry.kind),
            el("span.summary", entry.summary),
            el("span.note", entry.note) if entry.note else None,
            el("span.time", f"{at:%H:%M:%S}", title=moment(at)) if at else None,
        )
        # The id is inside, because a browser opens the step to reach a link's target.
        body = el("div.body", id=f"{self._anchor}-{entry.key}")
        for block in entry.blocks:
            body.extend(self._block(block, entry))
        state = {"open": ""} if opened else {}
        marks = ("" if entry.step_id else ".task") + (".rewound" if entry.is_rewound else "")
        return el(f"details.step.{entry.tone}{marks}", line, body, **state)

    def _block(self, block: Block, entry: Entry) -> Iterator[Element]:
        if block.heading:
            yield el("div.heading", block.heading)
        yield el("div.label", block.label)
        body = block.body
        if body is None or (isinstance(body, Image) and body.media_type not in _PICTURES):
            return
        if isinstance(body, str) and (block.whole or len(body) <= _LONGEST_REPEAT):
            yield el("div.text.whole" if block.whole else "div.text", body)
        elif body in self._drawn:
            yield self._reference(body, self._drawn[body])
        else:
            self._drawn[body] = entry
            yield el("div.text", body) if isinstance(body, str) else _picture(body, block.label)

    def _reference(self, body: str | Image, first: Entry) -> Element:
        where = first.address
        if isinstance(first.source, TaskState):
            where = self._say("the task", "la tarea")
        elif not first.step_id:
            where = self._say("an earlier message", "un mensaje anterior")
        words = self._say(f"See it whole in {where}", f"Verlo entero en {where}")
        link = el("a", words, href=f"#{self._anchor}-{first.key}")
        start = f"{body[: _LONGEST_REPEAT // 2]}…\n" if isinstance(body, str) else None
        return el("div.text", start, link)


def _picture(image: Image, label: str) -> Element:
    return el(
        "img", src=f"data:{image.media_type};base64,{b64encode(image.data).decode()}", alt=label
    )
