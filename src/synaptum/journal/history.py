"""The messages that the model will be sent next."""

from __future__ import annotations

from dataclasses import dataclass, field

from synaptum.context.size import message_chars
from synaptum.values.messages import Message


@dataclass(slots=True)
class History:
    """`messages` is only appended to, so that past attempts can point into it."""

    messages: list[Message] = field(default_factory=list)
    chars: int = 0

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self.chars += message_chars(message)
