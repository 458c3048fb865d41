"""What a journal adds up to. Only `synaptum.journal.fold` changes these objects."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

import msgspec

from synaptum.journal.history import History
from synaptum.journal.records import (
    ApprovalDecided,
    ApprovalRequested,
    CancelRequested,
    EffectSettled,
    TaskCancelled,
    TaskFinished,
)
from synaptum.values.messages import Content, Message, ToolCall, ToolResult
from synaptum.values.requests import Request, Response
from synaptum.values.usage import NO_USAGE, Usage


@dataclass(slots=True, eq=False)
class Attempt:
    """One request to the model. It shares the history's list, which only ever grows."""

    prefix: Request
    messages: list[Message]
    count: int
    at: float = 0.0
    error: str | None = None

    def request(self) -> Request:
        return msgspec.structs.replace(self.prefix, messages=tuple(self.messages[: self.count]))


@dataclass(slots=True, eq=False)
class Turn:
    """A model step. `done` is the position of the record that completed it."""

    number: int
    attempts: list[Attempt] = field(default_factory=list)
    response: Response | None = None
    corrected: bool = False
    done: int | None = None
    at: float = 0.0

    @property
    def id(self) -> str:
        return f"{self.number:06d}-model"


@dataclass(slots=True, eq=False)
class Call:
    """A tool step. `in_flight` means that its last attempt has no known outcome."""

    number: int
    call: ToolCall
    request: ApprovalRequested | None = None
    decision: ApprovalDecided | None = None
    attempts: int = 0
    in_flight: bool = False
    idempotent: bool = False
    lost: str | None = None
    settlement: EffectSettled | None = None
    result: ToolResult | None = None
    seen: ToolResult | None = None
    done: int | None = None
    at: float = 0.0

    @property
    def id(self) -> str:
        return f"{self.number:06d}-tool"

    @property
    def awaits_approval(self) -> bool:
        return self.request is not None and self.decision is None and self.result is None

    @property
    def unknown(self) -> bool:
        """Whether the effect is unknown, provided that nobody is performing it right now."""
        return self.in_flight and not self.idempotent

    @property
    def happened(self) -> bool:
        return self.settlement is not None and self.settlement.content is not None


@dataclass(slots=True, eq=False)
class Task:
    """One message from the user, and the work on it. `faults` counts bad replies in a row."""

    content: tuple[Content, ...]
    message_id: str | None
    at: float
    steps: list[Turn | Call] = field(default_factory=list)
    turn: Turn | None = None
    turns: int = 0
    faults: int = 0
    usage: Usage = NO_USAGE
    cancel: CancelRequested | None = None
    failure: str | None = None
    end: TaskFinished | TaskCancelled | None = None
    done: int | None = None


@dataclass(slots=True, eq=False)
class State:
    """A run. `calls` are the last turn's, until all of them have a result.

    `outcomes` counts the model attempts that ended, well or badly. `tokens` is what the run has
    spent, with an estimate in place of whatever was not measured.
    """

    run_id: str
    agent: str = ""
    nonce: str = ""
    forked_from: str | None = None
    length: int = 0
    updated_at: float = 0.0
    tasks: list[Task] = field(default_factory=list)
    prefix: Request | None = None
    history: History = field(default_factory=History)
    calls: list[Call] = field(default_factory=list)
    next_step: int = 0
    outcomes: int = 0
    tokens: int = 0

    @property
    def task(self) -> Task:
        return self.tasks[-1]

    def call(self, number: int) -> Call | None:
        """The last turn's call with this step number."""
        index = number - self.calls[0].number if self.calls else -1
        return self.calls[index] if 0 <= index < len(self.calls) else None

    def key(self, step_id: str) -> str:
        """The idempotency key of a step: the same at every attempt, and in no other run."""
        return hashlib.sha256(f"{self.nonce}/{step_id}".encode()).hexdigest()[:32]
