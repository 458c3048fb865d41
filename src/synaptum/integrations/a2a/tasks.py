"""A2A's tasks as views of journals. A context is a run, and a task is one of its messages.

Ids are computed and never stored, so any server with the same store knows the same tasks.
"""

from __future__ import annotations

import hashlib
import re
from typing import Any, NamedTuple

from a2a import types
from a2a.types import TaskState as State
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError

from synaptum.agent import Agent
from synaptum.journal.run_state import RunState, TaskState
from synaptum.tools.results import to_text
from synaptum.tools.tool import legal_name
from synaptum.values.errors import ToolError
from synaptum.values.steps import FinalStep, Status

AFTER_FAILURE = "a2a, after it failed"
"""Who cancels a failed task so that its conversation can go on. To peers it stays failed."""
ENDED = (State.TASK_STATE_COMPLETED, State.TASK_STATE_FAILED, State.TASK_STATE_CANCELED)
_CONTEXT = re.compile(r"[\w.:-]{1,100}", re.ASCII)
# Fixed texts: errors, tools and arguments are the operator's business.
_FAILED = State.TASK_STATE_FAILED, "The agent could not finish. Its operator can see why."
_BY_STATUS = {
    Status.FAILED: _FAILED,
    Status.WAITING: (State.TASK_STATE_AUTH_REQUIRED, "Waiting for its operator's approval."),
    Status.UNCERTAIN: (State.TASK_STATE_AUTH_REQUIRED, "Waiting for its operator to check a step."),
}


class TaskId(NamedTuple):
    context: str
    digest: str

    @classmethod
    def of(cls, message: types.Message) -> TaskId:
        digest = _digest(message.message_id)
        if message.context_id and not _CONTEXT.fullmatch(message.context_id):
            raise InvalidParamsError(
                "A contextId is up to 100 ASCII letters, digits and any of _.:- here. "
                "Leave it out to be given one."
            )
        return cls(message.context_id or digest, digest)

    @classmethod
    def parse(cls, text: str) -> TaskId:
        context, _, digest = text.rpartition(".")
        if not _CONTEXT.fullmatch(context):
            raise TaskNotFoundError
        return cls(context, digest)

    def __str__(self) -> str:
        return f"{self.context}.{self.digest}"

    def find(self, run: RunState | None) -> TaskState | None:
        tasks = run.tasks if run else ()
        return next((t for t in tasks if _digest(t.message_id or "") == self.digest), None)


def run_prefix(agent: Agent[Any]) -> str:
    """What the ids of an agent's served runs start with. Peers can reach no other run."""
    return f"a2a:{legal_name(agent.name)}:"


def view(agent: Agent[Any], task_id: TaskId, run: RunState | None) -> types.Task:
    found = task_id.find(run)
    if run is None or found is None:
        raise TaskNotFoundError
    task = types.Task(id=str(task_id), context_id=task_id.context)
    if found.steps and isinstance(final := found.steps[-1], FinalStep):
        task.status.state = State.TASK_STATE_COMPLETED
        task.artifacts.add(artifact_id="answer", parts=[_answer(agent, final.output)])
        return task
    task.status.state, note = _state(found, run)
    if note:
        said = task.status.message
        said.message_id = _digest(f"{task_id} {note}")
        said.role, said.task_id, said.context_id = types.Role.ROLE_AGENT, task.id, task.context_id
        said.parts.add(text=note)
    return task


def _state(task: TaskState, run: RunState) -> tuple[State, str | None]:
    if task.cancelled_by == AFTER_FAILURE:
        return _FAILED
    if task.cancelled_by is not None:
        return State.TASK_STATE_CANCELED, None
    return _BY_STATUS.get(run.status, (State.TASK_STATE_WORKING, None))


def _answer(agent: Agent[Any], text: str) -> types.Part:
    """A typed answer goes as JSON text, since a data part would round large integers."""
    try:
        if agent._output is not None:
            value = agent._output.parse(text)
            return types.Part(text=to_text(value), media_type="application/json")
    except ToolError:
        pass  # It was given for an earlier output type.
    return types.Part(text=text, media_type="text/plain")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
