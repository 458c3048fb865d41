"""Answering A2A's requests from the journal.

The SDK's own handler keeps tasks in a store of its own, which after a crash would disagree with
the journal. This one keeps nothing.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn
from weakref import WeakValueDictionary

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.types import TaskState as State
from a2a.utils import errors

from synaptum import control
from synaptum.integrations.a2a.parts import content_of
from synaptum.integrations.a2a.tasks import AFTER_FAILURE, ENDED, TaskId, run_prefix, view
from synaptum.integrations.a2a.workers import Request, Workers
from synaptum.journal.run_state import RunState
from synaptum.values.errors import DecisionError, RunNotFound
from synaptum.values.messages import Text
from synaptum.values.steps import Status
from synaptum.values.text import describe_error

_log = logging.getLogger("synaptum")


class Handler(RequestHandler):
    def __init__(self, workers: Workers) -> None:
        self._workers, self._store = workers, workers.store
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        task = await self._accept(params.message, context)
        waits = not params.configuration.return_immediately
        while waits and task.status.state == State.TASK_STATE_WORKING:
            task = await self._later(task)
        return task

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        async for event in self._events(await self._accept(params.message, context)):
            yield event

    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        return await self._task(TaskId.parse(params.id))

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        task = await self._task(TaskId.parse(params.id))
        if task.status.state in ENDED:
            raise errors.UnsupportedOperationError("The task has ended. Read it with GetTask.")
        async for event in self._events(task):
            yield event

    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        task_id = TaskId.parse(params.id)
        async with self._lock(task_id):
            if (await self._task(task_id)).status.state not in ENDED:
                await self._cancel(task_id, by="an A2A peer")
                self._workers.wind_up(self._run_id(task_id))
            task = await self._task(task_id)
        if task.status.state != State.TASK_STATE_CANCELED:
            raise errors.TaskNotCancelableError("The task has already ended.")
        return task

    async def on_list_tasks(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("Tasks are not listed: they may be other peers'.")

    async def on_get_extended_agent_card(
        self, params: object, context: ServerCallContext
    ) -> NoReturn:
        raise errors.UnsupportedOperationError("There is no extended card.")

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _no_push
    on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = _no_push
    on_delete_task_push_notification_config = _no_push

    async def _accept(self, message: types.Message, context: ServerCallContext) -> types.Task:
        if message.task_id:
            await self._task(TaskId.parse(message.task_id))
            raise errors.UnsupportedOperationError(
                "A task takes no further messages, and only the agent's operator can approve its "
                "steps. To follow it up once it has ended, send its contextId alone."
            )
        request, task_id = _request(message, context), TaskId.of(message)
        async with self._lock(task_id):
            run = await self._load(task_id)
            if task_id.find(run) is None:
                await self._make_room(task_id, run)
                await self._workers.submit(self._run_id(task_id), request)
                run = await self._load(task_id)
        if (task := task_id.find(run)) is None:
            raise errors.InternalError("The task could not be started. Send the message again.")
        if list(task.message.content) != request.content:
            raise errors.InvalidParamsError("That messageId was another message's. Use a new one.")
        return self._view(task_id, run)

    async def _make_room(self, task_id: TaskId, run: RunState | None) -> None:
        """A conversation takes a message only when the one before has ended."""
        if run is None or run.status in (Status.FINISHED, Status.CANCELLED):
            return
        if run.status is Status.FAILED:
            await self._cancel(task_id, by=AFTER_FAILURE)
        elif run.status is Status.UNCERTAIN or run.tasks[-1].cancelled_by is None:
            raise errors.UnsupportedOperationError(
                "This context has a task that is not over. Wait for it, or use another context."
            )

    async def _events(self, task: types.Task) -> AsyncGenerator[Event]:
        yield task
        while task.status.state not in ENDED:
            before, task = task, await self._later(task)
            for artifact in task.artifacts:
                yield types.TaskArtifactUpdateEvent(
                    task_id=task.id, context_id=task.context_id, artifact=artifact, last_chunk=True
                )
            if task.status != before.status:
                yield types.TaskStatusUpdateEvent(
                    task_id=task.id, context_id=task.context_id, status=task.status
                )

    async def _later(self, task: types.Task) -> types.Task:
        if self._workers.is_stopping:
            raise errors.InternalError("The server is stopping. Ask for the task again later.")
        task_id = TaskId.parse(task.id)
        await self._workers.pause(self._run_id(task_id))
        return await self._task(task_id)

    async def _task(self, task_id: TaskId) -> types.Task:
        return self._view(task_id, await self._load(task_id))

    def _view(self, task_id: TaskId, run: RunState | None) -> types.Task:
        if run and run.status is Status.RESUMABLE:  # Someone is asking, so do not wait for a sweep.
            self._workers.resume(run.run_id)
        with _discreetly():
            return view(self._workers.agent, task_id, run)

    async def _load(self, task_id: TaskId) -> RunState | None:
        with _discreetly():
            try:
                return await self._store.load(self._run_id(task_id))
            except RunNotFound:
                return None

    async def _cancel(self, task_id: TaskId, by: str) -> None:
        with _discreetly(), suppress(DecisionError):  # It finished first.
            await control.cancel(self._store, self._run_id(task_id), by=by)

    def _run_id(self, task_id: TaskId) -> str:
        return run_prefix(self._workers.agent) + task_id.context

    def _lock(self, task_id: TaskId) -> asyncio.Lock:
        return self._locks.setdefault(task_id.context, asyncio.Lock())


def _request(message: types.Message, context: ServerCallContext) -> Request:
    content = content_of(message.parts)
    if not message.message_id:
        raise errors.InvalidParamsError("The message has no messageId. Give it a unique one.")
    if all(isinstance(part, Text) and not part.text.strip() for part in content):
        raise errors.InvalidParamsError("The message is empty. Give it some text, data or a file.")
    return Request(content, message.message_id, context.state.get("headers", {}))


@contextmanager
def _discreetly() -> Iterator[None]:
    """The SDK sends the text of any exception to the peer, and ours name files and databases."""
    try:
        yield
    except errors.A2AError:
        raise
    except Exception as error:
        _log.error("An A2A request failed: %s", describe_error(error))
        raise errors.InternalError from None
