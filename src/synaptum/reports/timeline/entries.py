"""The pieces of a timeline. Their text is as it was stored: whoever shows it makes it safe."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from synaptum.journal.run_state import RunState, Steering, TaskState
from synaptum.reports.timeline.changes import Change
from synaptum.values.messages import Image, Message
from synaptum.values.steps import AnyStep

Tone = Literal["plain", "good", "open", "bad"]
"""`open` needs a person or has no outcome; `bad` failed or was refused."""

Voice = Literal["", "setup", "user", "model", "tool"]
"""Who says a block in a conversation with the model. `setup` is all that precedes the messages."""


@dataclass(frozen=True)
class Imported:
    """The messages that a run was started from."""

    messages: tuple[Message, ...]


@dataclass(frozen=True)
class Queued:
    """A message that is not yet a task."""

    message: Message
    message_id: str | None


Source = TaskState | AnyStep | Steering | Imported | Queued


@dataclass(frozen=True)
class Block:
    """A labelled piece of an entry.

    Attributes:
        label: What the body is.
        body: With none, the label is a remark by itself.
        heading: The heading of the group that this block starts.
        whole: Never shorten it, because a person decides on it.
        voice: Who says it, if it is part of a request or a reply.
    """

    label: str
    body: str | Image | None = None
    heading: str = ""
    whole: bool = False
    voice: Voice = ""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A step or a message: one line, and the blocks that it opens to.

    Attributes:
        key: Unique in its timeline, and the same as the run grows.
        run: The run that it belongs to, which may be a sub-agent's.
        path: The delegate steps that it is inside, outermost first.
        step_id: Empty for a message.
        source: The step, task or message that it describes.
        at: When it happened, if that is known.
        kind: What it is, in a word.
        summary: Its start, on one line.
        note: Its outcome, where that is more than "done".
        tone: `open` needs a person or has no outcome, and `bad` failed or was refused.
        blocks: What it shows when it is opened.
        change: For a model step, how its request differs from the one before.
        is_rewound: Whether it is part of a task that was taken back.
    """

    key: str
    run: RunState
    path: tuple[str, ...]
    step_id: str
    source: Source
    at: datetime | None
    kind: str
    summary: str
    note: str
    tone: Tone
    blocks: tuple[Block, ...]
    change: Change | None
    is_rewound: bool

    @property
    def address(self) -> str:
        """Its step id after those of its path, as in `000001-delegate/000000-model`."""
        return "/".join((*self.path, self.step_id))
