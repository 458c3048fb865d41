"""What users hold: a store, and the Temporal namespace that supervises its runs."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from synaptum import Agent, ConfigurationError, MemoryCheckpointer, Run, Session
from synaptum.agent import output_of
from synaptum.inputs import TaskInput, request_for
from synaptum.integrations.temporal import connection, following, serving
from synaptum.integrations.temporal.activity import MakeSession, Rounds
from synaptum.integrations.temporal.workflow import (
    WAKE,
    Assignment,
    Supervise,
    task_queue,
    workflow_id,
)
from synaptum.runner import submit
from synaptum.session import checked_run_id
from synaptum.stores import Checkpointer
from synaptum.stores.postgres.store import LEASE
from synaptum.values.limits import require, require_number
from synaptum.values.steps import AnyStep


class Fleet:
    """The workers that share a store: submit runs to them, follow the runs, or be one of them.

    The store keeps the runs. Temporal queues them, notices dead workers and keeps timers.

    Args:
        store: One that every worker can open. Give each store a Temporal namespace of its own.
        client: A Temporal client. By default, the one that `TEMPORAL_ADDRESS`,
            `TEMPORAL_NAMESPACE` and Temporal's other variables describe.
    """

    def __init__(self, store: Checkpointer, client: Client | None = None) -> None:
        require("store", store, Checkpointer, "a store, such as open_store(url)")
        require("client", client, Client | None, "a temporalio Client")
        if isinstance(store, MemoryCheckpointer):
            raise ConfigurationError(
                "Workers cannot share a store in memory. Use PostgresCheckpointer or, on one "
                "machine, SqliteCheckpointer."
            )
        self._store, self._client = store, client
        self._lease: float = getattr(store, "lease", LEASE)
        self._is_checked = False

    async def submit(
        self,
        agent: Agent[Any] | str,
        task: TaskInput = None,
        *,
        run_id: str | None = None,
        follow_up: bool = False,
        message_id: str | None = None,
    ) -> str:
        """Record a task, queue it for a worker, and return the run's id.

        Submitting the same `run_id` again starts nothing twice, and resumes a run that failed.
        So if this call fails or its process dies, repeat it.

        Args:
            agent: The agent, or just its name. It is the worker's agent of that name that runs.
            task: As for `Agent.run`. Leave it out to resume a run that is in the store.
            run_id: Random by default.
            follow_up: Make the task the next message of the run's conversation.
            message_id: Names this message, so that submitting it again adds nothing.
        """
        name = agent.name if isinstance(agent, Agent) else agent
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise ConfigurationError(f"agent is {agent!r}. Give an Agent, or an agent's name.")
        order = request_for(Session(run_id).run_id, task, follow_up, message_id, (), {})
        client = await self._connected()
        if await submit.record(self._store, name, order, keep=False):
            with connection.explained(client, f"Run {order.run_id!r} is stored: submit it again."):
                await client.start_workflow(
                    Supervise.run,
                    Assignment(order.run_id, self._lease),
                    id=workflow_id(order.run_id),
                    task_queue=task_queue(name),
                    task_timeout=timedelta(seconds=self._lease),
                    # If the workflow is running, even about to end, it takes another look instead.
                    start_signal=WAKE,
                )
        return order.run_id

    def follow(
        self, run_id: str, *, message_id: str | None = None, output: Any = None
    ) -> Run[Any, AnyStep]:
        """Watch a run from any process: iterate the result for its steps, or await it for the last.

        It waits through approvals, crashes and outages. Leaving the loop does not stop the run.

        Args:
            run_id: What `submit` returned.
            message_id: The message to follow. By default, the latest.
            output: The type to read the answer as. By default, text.

        Raises:
            RunCancelled: The task was cancelled.
            SynaptumError: The run failed on its worker. The message says why.
        """
        supervised = partial(self._is_supervised, checked_run_id(run_id))
        return Run(following.follow(self._store, run_id, message_id, output_of(output), supervised))

    async def work(
        self,
        agents: Agent[Any] | Iterable[Agent[Any]],
        make_session: MakeSession | None = None,
        *,
        concurrency: int = 100,
    ) -> None:
        """Be a worker until cancelled. Then finish the steps in flight, and hand the runs back.

        Args:
            agents: Those whose runs to take. Their sub-agents need no listing.
            make_session: A function, plain or async, from a run's id and the store to its
                `Session`, called whenever the run is taken up. By default, the model is the one
                that the environment names, and there are no `deps`.
            concurrency: How many runs of each agent to work on at once. One that waits for a
                person does not count.
        """
        listed = serving.checked_agents(agents)
        serving.check_sessions(make_session)
        require_number("concurrency", concurrency, least=1)
        await self._store.heads(())  # A wrong password should stop the worker now.
        client, workers = await self._connected(), []
        for agent in listed:
            rounds = Rounds(agent, self._store, make_session)
            workers.append(serving.worker_for(client, agent.name, rounds, concurrency, self._lease))
        await serving.serve(client, self._store, workers)

    async def _connected(self) -> Client:
        client = self._client = self._client or await connection.connect()
        if not self._is_checked:
            with connection.explained(client, "Nothing was done."):
                request = DescribeNamespaceRequest(namespace=client.namespace)
                await client.workflow_service.describe_namespace(request, retry=True)
            self._is_checked = True
        return client

    async def _has_workers(self, agent: str) -> bool:
        client, queue = await self._connected(), TaskQueue(name=task_queue(agent))
        request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=queue)
        with connection.explained(client, "The run is queued."):
            return bool((await client.workflow_service.describe_task_queue(request)).pollers)

    async def _is_supervised(self, run_id: str) -> bool:
        try:
            workflow = (await self._connected()).get_workflow_handle(workflow_id(run_id))
            return (await workflow.describe()).status is WorkflowExecutionStatus.RUNNING
        except RPCError as error:
            return error.status is not RPCStatusCode.NOT_FOUND
