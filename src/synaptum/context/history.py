"""The messages that the model will be sent next, and how edits change them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from synaptum.context.cap import apply_cut
from synaptum.context.edits import Aim, Edit, Mask, Summary
from synaptum.context.size import message_chars, part_chars
from synaptum.values.messages import Message, Role, Text, ToolCall, ToolResult

SMALL = 200
"""A result of no more characters than this is never masked: its notice would save nothing."""


class Slot(msgspec.Struct, gc=False):
    """A large result that is still in view: part `part` of message `index`.

    `ordinal` counts all the results before it, small ones too.
    """

    step_id: str
    whole: ToolResult
    index: int
    part: int
    chars: int
    ordinal: int


@dataclass(slots=True)
class History:
    """A list of messages is only appended to, and an edit makes a new one, so that past requests
    can point into it.

    Attributes:
        sizes: The characters of each message.
        task: The index of the current task's message.
        arrivals: For each result, how many turns of results had come before it.
        sent: The characters of the history that the last reply was given to.
        intact: How many of those are still the same, from the start.
        aim: The size to get down to, and the size that it had, while it is being shrunk.
    """

    messages: list[Message] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    chars: int = 0
    task: int = 0
    summary: Message | None = None
    slots: list[Slot] = field(default_factory=list)
    arrivals: list[int] = field(default_factory=list)
    sent: int = 0
    intact: int = 0
    aim: tuple[int, int] | None = None

    def add(self, message: Message, size: int | None = None) -> None:
        size = message_chars(message) if size is None else size
        self.messages.append(message)
        self.sizes.append(size)
        self.chars += size

    def add_task(self, message: Message) -> None:
        self.task, self.aim = len(self.messages), None
        self.add(message)

    def add_reply(self, message: Message) -> None:
        self.sent = self.intact = self.chars
        self.aim = None
        self.add(message)

    def add_results(self, results: Sequence[tuple[str, ToolResult, ToolResult]]) -> None:
        """Add a turn's results: each one's step id, its whole self, and what the model sees."""
        turn, size = self.arrivals[-1] + 1 if self.arrivals else 0, 0
        for part, (step_id, whole, seen) in enumerate(results):
            if (chars := part_chars(seen)) > SMALL:
                index, ordinal = len(self.messages), len(self.arrivals)
                self.slots.append(Slot(step_id, whole, index, part, chars, ordinal))
            self.arrivals.append(turn)
            size += chars
        self.add(Message(Role.TOOL, tuple([seen for _, _, seen in results])), size)

    def edit(self, edit: Edit) -> None:
        if isinstance(edit, Aim):
            self.aim = (edit.chars, self.chars)
            return
        if isinstance(edit, Mask):
            slots, self.slots = self.slots[: edit.count], self.slots[edit.count :]
            changes = [(slot, _masked(slot, edit.notice)) for slot in slots]
        else:
            slots = [slot for slot in self.slots if slot.step_id in edit.cuts]
            changes = [(slot, apply_cut(slot.whole, edit.cuts[slot.step_id])) for slot in slots]
        self.intact = min(self.intact, sum(self.sizes[: slots[0].index]))
        self.messages = list(self.messages)
        for slot, result in changes:
            parts = list(self.messages[slot.index].content)
            parts[slot.part] = result
            self.messages[slot.index] = Message(Role.TOOL, tuple(parts))
            saved = slot.chars - part_chars(result)
            slot.chars -= saved
            self.sizes[slot.index] -= saved
            self.chars -= saved

    def transcript(self, summary: Summary) -> Message:
        """What a summary is made from. Stored requests are rebuilt with this: never change it."""
        text = "\n\n".join(line for each in self.messages[: summary.count] for line in _lines(each))
        if len(text) > summary.max_transcript:
            half = summary.max_transcript // 2
            text = f"{text[:half]}\n[…]\n{text[-half:]}"
        return Message(Role.USER, (Text(text),))

    def summarise(self, summary: Summary, text: str) -> None:
        self.summary = Message(Role.USER, (Text(summary.notice + text[: summary.max_chars]),))
        head = [self.messages[self.task]] if self.task < summary.count else []
        self.intact = min(self.intact, self.sizes[0] if head and self.task == 0 else 0)
        head.append(self.summary)
        shift = len(head) - summary.count
        self.task = 0 if self.task < summary.count else self.task + shift
        self.messages = head + self.messages[summary.count :]
        self.sizes = [*map(message_chars, head), *self.sizes[summary.count :]]
        self.chars = sum(self.sizes)
        self.slots = [slot for slot in self.slots if slot.index >= summary.count]
        for slot in self.slots:
            slot.index += shift


def _masked(slot: Slot, notice: str) -> ToolResult:
    text = notice.replace("{step}", slot.step_id).replace("{chars}", str(len(slot.whole.text)))
    return ToolResult.of(slot.whole.call_id, text, is_error=slot.whole.is_error)


def _lines(message: Message) -> Iterator[str]:
    for part in message.content:
        if isinstance(part, Text):
            yield f"{message.role}: {part.text}"
        elif isinstance(part, ToolCall):
            yield f"call: {part.name} {msgspec.json.encode(part.arguments).decode()}"
        elif isinstance(part, ToolResult):
            yield f"{'error' if part.is_error else 'result'}: {part.text}"
