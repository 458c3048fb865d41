"""The facts that a journal holds. Their names and fields are the stored format.

Each payload is stored once, and all that the model saw is stored, so folding needs no
configuration. `step` is a step's position in its run. `at` is in seconds since the epoch.
"""

from __future__ import annotations

from typing import Any, Literal

from msgspec import UNSET, UnsetType

from synaptum.context.cap import Cut
from synaptum.context.edits import Edit, Summary
from synaptum.values.messages import Content, Value
from synaptum.values.requests import OutputFormat, Response, Sampling, ToolDefinition
from synaptum.values.usage import Usage

FORMAT = 1
CallKind = Literal["tool", "catalogue", "child", "remote"]


class Record(Value, frozen=True, kw_only=True, tag_field="kind"):
    at: float = 0.0


class RunStarted(Record, frozen=True, tag="run_started"):
    """The first record. `nonce` makes this run's idempotency keys unlike any other's."""

    format: int
    agent: str
    nonce: str
    forked_from: str | None = None


class TaskStarted(Record, frozen=True, tag="task_started"):
    content: tuple[Content, ...]
    message_id: str | None = None


class PrefixSet(Record, frozen=True, tag="prefix_set"):
    """The parts of the prefix that changed.

    `accepted` names the changes to the agent that the caller accepted on resuming.
    """

    model: str | UnsetType | None = UNSET
    system: str | UnsetType | None = UNSET
    tools: tuple[ToolDefinition, ...] | UnsetType = UNSET
    output: OutputFormat | UnsetType | None = UNSET
    sampling: Sampling | UnsetType = UNSET
    accepted: tuple[str, ...] = ()


class ModelStarted(Record, frozen=True, tag="model_started"):
    """The intent to call the model, or the `fallback` model, about the task or for a `summary`."""

    step: int
    fallback: str | None = None
    summary: Summary | None = None


class ModelFailed(Record, frozen=True, tag="model_failed"):
    step: int
    error: str
    overflow: bool = False


class ModelAnswered(Record, frozen=True, tag="model_answered"):
    """A reply. Its tool calls take the next step numbers. With no `kinds`, all are plain tools.

    A catalogue call stands for the call that its `name` and `arguments` describe.
    """

    step: int
    response: Response
    kinds: tuple[CallKind, ...] = ()


class Compacted(Record, frozen=True, tag="compacted"):
    edit: Edit


class Corrected(Record, frozen=True, tag="corrected"):
    """The last answer would not do, and the model is told `text`."""

    text: str


class ApprovalRequested(Record, frozen=True, tag="approval_requested"):
    """`defaults` are laid over the model's arguments, and have what it left out, at any depth.

    `digest` covers the whole call.
    """

    step: int
    digest: str
    reason: str
    defaults: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)
    expires_at: float | None = None


class ApprovalDecided(Record, frozen=True, tag="approval_decided"):
    """A person's answer or, with no `by`, the request's expiry."""

    step: int
    digest: str
    approved: bool
    by: str | None = None
    reason: str | None = None


class ToolStarted(Record, frozen=True, tag="tool_started"):
    """The intent to run a tool. With no outcome, it is repeated only if `idempotent`."""

    step: int
    idempotent: bool = False


class RemoteStarted(Record, frozen=True, tag="remote_started"):
    """A remote agent has the task, so from here on, repeating the call only rejoins it."""

    step: int
    task_id: str


class ToolLost(Record, frozen=True, tag="tool_lost"):
    """The attempt ended without telling whether its effect happened.

    `raised` is the type of the exception that ended it, if one did.
    """

    step: int
    error: str
    raised: str | None = None


class EffectSettled(Record, frozen=True, tag="effect_settled"):
    """The lost `attempt` happened, with `content` as its result; or, with none, it did not."""

    step: int
    attempt: int
    by: str
    content: tuple[Content, ...] | None = None
    is_error: bool = False
    reason: str | None = None


class ToolFinished(Record, frozen=True, tag="tool_finished"):
    """A call's whole result, and how it was cut for the model. No `content`: the settled one.

    `usage` is a child's, for the task's total. The child's own journal has the detail.
    `raised` is the type of the exception that the result reports, unless that was a `ToolError`.
    """

    step: int
    content: tuple[Content, ...] | None = None
    is_error: bool = False
    cut: Cut | None = None
    usage: Usage | None = None
    raised: str | None = None


class CancelRequested(Record, frozen=True, tag="cancel_requested"):
    """`task` is the task's position in the run, so that a late request spares the next one."""

    task: int
    by: str
    reason: str | None = None


class TaskFinished(Record, frozen=True, tag="task_finished"):
    """The last reply is the answer."""


class TaskFailed(Record, frozen=True, tag="task_failed"):
    error: str


class TaskCancelled(Record, frozen=True, tag="task_cancelled"):
    """Every call has a result, so the conversation can go on with another task."""


Decision = ApprovalDecided | EffectSettled | CancelRequested
"""What outsiders post to a run's inbox."""

AnyRecord = (
    RunStarted
    | TaskStarted
    | PrefixSet
    | ModelStarted
    | ModelFailed
    | ModelAnswered
    | Compacted
    | Corrected
    | ApprovalRequested
    | ToolStarted
    | RemoteStarted
    | ToolLost
    | ToolFinished
    | TaskFinished
    | TaskFailed
    | TaskCancelled
    | Decision
)


def inbox_key(decision: Decision) -> str:
    """Decisions with one key answer the same question, and the first one wins."""
    match decision:
        case ApprovalDecided():
            return f"approval/{decision.step}"
        case EffectSettled():
            return f"effect/{decision.step}/{decision.attempt}"
        case CancelRequested():
            return f"cancel/{decision.task}"
