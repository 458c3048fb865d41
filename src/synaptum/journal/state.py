"""What a journal adds up to. Only `synaptum.journal.fold` changes these objects."""

from __future__ import annotations

import hashlib

import msgspec

from synaptum.context.edits import Summary
from synaptum.context.history import History
from synaptum.context.size import CHARS_PER_TOKEN, message_chars, prefix_chars
from synaptum.journal.records import (
    ApprovalDecided,
    ApprovalRequested,
    CallKind,
    CancelRequested,
    EffectSettled,
    ModelStarted,
    TaskCancelled,
    TaskFinished,
)
from synaptum.journal.tree import child_id
from synaptum.values.messages import Content, Message, ToolCall, ToolResult
from synaptum.values.requests import Request, Response
from synaptum.values.usage import NO_USAGE, Usage


class Attempt(msgspec.Struct, eq=False):
    """One request to the model. It shares the history's list, which only ever grows.

    Sizes are in characters: `chars` of the messages, `sent` of the last turn's, and `intact` of
    those that this request starts with too.
    """

    prefix: Request
    messages: list[Message]
    count: int
    chars: int
    sent: int = 0
    intact: int = 0
    at: float = 0.0
    error: str | None = None

    @property
    def is_edited(self) -> bool:
        return self.intact < self.sent

    def request(self) -> Request:
        is_all = self.count == len(self.messages)
        messages = tuple(self.messages if is_all else self.messages[: self.count])
        return msgspec.structs.replace(self.prefix, messages=messages)


class Turn(msgspec.Struct, eq=False):
    """A model step. `done` is the position of the record that completed it, or gave it up."""

    number: int
    summary: Summary | None = None
    attempts: list[Attempt] = msgspec.field(default_factory=list)
    response: Response | None = None
    corrected: bool = False
    done: int | None = None
    at: float = 0.0
    id: str = ""

    def __post_init__(self) -> None:
        self.id = str(self.number).zfill(6) + "-model"


class Call(msgspec.Struct, eq=False):
    """A tool step. `in_flight` means that its last attempt has no known outcome."""

    number: int
    call: ToolCall
    kind: CallKind = "tool"
    is_cut: bool = False
    remote_task: str | None = None
    usage: Usage | None = None
    request: ApprovalRequested | None = None
    decision: ApprovalDecided | None = None
    attempts: int = 0
    in_flight: bool = False
    idempotent: bool = False
    lost: str | None = None
    raised: str | None = None
    settlement: EffectSettled | None = None
    result: ToolResult | None = None
    seen: ToolResult | None = None
    done: int | None = None
    at: float = 0.0
    id: str = ""
    is_delegation: bool = False

    def __post_init__(self) -> None:
        self.is_delegation = self.kind == "child" or self.kind == "remote"
        self.id = str(self.number).zfill(6) + ("-delegate" if self.is_delegation else "-tool")

    @property
    def is_under_way(self) -> bool:
        """Whether another agent has the work, so that it can be rejoined but no longer refused."""
        return self.in_flight and (self.kind == "child" or self.remote_task is not None)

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


class Task(msgspec.Struct, eq=False):
    """One message from the user, and the work on it. `faults` counts bad replies in a row."""

    content: tuple[Content, ...]
    message_id: str | None
    at: float
    steps: list[Turn | Call] = msgspec.field(default_factory=list)
    turn: Turn | None = None
    turns: int = 0
    faults: int = 0
    usage: Usage = NO_USAGE
    cancel: CancelRequested | None = None
    failure: str | None = None
    end: TaskFinished | TaskCancelled | None = None
    done: int | None = None


class State(msgspec.Struct, eq=False):
    """A run.

    Attributes:
        task: The last of `tasks`, or a blank one while there are none.
        steps: Those of all its tasks. A step's number is its index.
        calls: The last turn's, until all of them have a result.
        outcomes: How many attempts at the task's turns have ended, well or badly.
        overflows: How many attempts have overflowed since the task last moved on or failed.
        bills: Each reply's model and usage, with an estimate for whatever was not measured.
        last_measured: The last turn whose input was measured, and its tokens.
    """

    run_id: str
    agent: str = ""
    nonce: str = ""
    forked_from: str | None = None
    length: int = 0
    updated_at: float = 0.0
    tasks: list[Task] = msgspec.field(default_factory=list)
    task: Task = msgspec.field(default_factory=lambda: Task((), None, 0.0))
    prefix: Request | None = None
    history: History = msgspec.field(default_factory=History)
    calls: list[Call] = msgspec.field(default_factory=list)
    steps: list[Turn | Call] = msgspec.field(default_factory=list)
    outcomes: int = 0
    overflows: int = 0
    all_overflows: int = 0
    bills: list[tuple[str | None, Usage]] = msgspec.field(default_factory=list)
    tokens: int = 0
    last_measured: tuple[Attempt, int] | None = None

    @property
    def chars_per_token(self) -> float:
        """As last measured, within bounds: a short request is mostly the provider's framing."""
        if self.last_measured is None or not self.last_measured[1]:
            return CHARS_PER_TOKEN
        attempt, tokens = self.last_measured
        return min(
            max((prefix_chars(attempt.prefix) + attempt.chars) / tokens, 1.5), CHARS_PER_TOKEN
        )

    def call(self, number: int) -> Call | None:
        step = self.steps[number] if 0 <= number < len(self.steps) else None
        return step if isinstance(step, Call) else None

    def find_call(self, step_id: str) -> Call | None:
        digits = step_id.partition("-")[0]
        call = self.call(int(digits)) if digits.isdecimal() and len(digits) < 12 else None
        return call if call and call.id == step_id else None

    def child_ids(self) -> dict[str, str]:
        """The run ids of the local children that have been started, by step id."""
        return {
            step.id: child_id(self.run_id, step.id)
            for step in self.steps
            if isinstance(step, Call) and step.kind == "child" and step.attempts
        }

    def number_for(self, summary: Summary | None) -> int:
        """The step of the next model attempt: the open one, if that is for the same thing."""
        turn = self.task.turn
        is_retry = turn is not None and turn.response is None and turn.summary == summary
        return turn.number if turn and is_retry else len(self.steps)

    def attempt(self, prefix: Request, started: ModelStarted) -> Attempt:
        """The request that an intent stands for."""
        history, model = self.history, started.fallback or prefix.model
        if started.summary is not None:
            transcript = history.transcript(started.summary)
            own = Request(
                model=model, system=started.summary.instructions, sampling=prefix.sampling
            )
            return Attempt(own, [transcript], 1, message_chars(transcript), at=started.at)
        if started.fallback is not None:
            prefix = msgspec.structs.replace(prefix, model=model)
        messages, chars = history.messages, history.chars
        return Attempt(
            prefix, messages, len(messages), chars, history.sent, history.intact, started.at
        )

    def key(self, step_id: str) -> str:
        """The idempotency key of a step: the same at every attempt, and in no other run."""
        return hashlib.blake2s(f"{self.nonce}/{step_id}".encode(), digest_size=16).hexdigest()
