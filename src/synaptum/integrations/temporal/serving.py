"""A worker process: a Temporal worker for each agent, and one watch on the store."""

from __future__ import annotations

import asyncio
import inspect
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.worker import Worker

from synaptum import Agent, ConfigurationError
from synaptum.gateways.environment import gateway_from_environment
from synaptum.integrations.temporal.activity import BEATS_PER_LEASE, MakeSession, Rounds
from synaptum.integrations.temporal.waking import wake_decided_runs
from synaptum.integrations.temporal.workflow import Supervise, task_queue
from synaptum.stores import Checkpointer


def checked_agents(agents: object) -> list[Agent[Any]]:
    listed: list[Any] = list(agents) if isinstance(agents, Iterable) else [agents]
    if not listed or not all(isinstance(agent, Agent) for agent in listed):
        raise ConfigurationError(f"A worker needs an Agent or a list of them, not {agents!r:.80}.")
    ((name, count),) = Counter(agent.name for agent in listed).most_common(1)
    if count > 1:
        raise ConfigurationError(
            f"{count} agents are named {name!r}, and a run finds its agent by name. Rename one."
        )
    return listed


def check_sessions(make: MakeSession | None) -> None:
    """A worker that cannot run anything should stop now, and not fail each run that it takes."""
    if make is None:
        if gateway_from_environment() is None:
            raise ConfigurationError(
                "The worker has no model to talk to. Set SYNAPTUM_BASE_URL and SYNAPTUM_MODEL, or "
                "write make_session(run_id, store) to return a Session with a gateway."
            )
        return
    try:
        inspect.signature(make).bind("run_id", "store")
    except TypeError as error:
        raise ConfigurationError(
            f"make_session must be a function of a run id and a store: {error}."
        ) from None


def worker_for(client: Client, agent: str, rounds: Rounds, slots: int, lease: float) -> Worker:
    return Worker(
        client,
        task_queue=task_queue(agent),
        workflows=[Supervise],
        activities=[rounds.advance],
        max_concurrent_activities=slots,
        # The default hashes every loaded module, which can take many seconds.
        build_id="synaptum",
        # A cached workflow's tasks are kept for its worker, even a dead one.
        max_cached_workflows=0,
        max_heartbeat_throttle_interval=timedelta(seconds=lease / BEATS_PER_LEASE),
    )


async def serve(client: Client, store: Checkpointer, workers: list[Worker]) -> None:
    """Cancelled, a Temporal worker takes no more work and waits for its activities to return."""
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(wake_decided_runs(store, client))
            for worker in workers:
                group.create_task(worker.run())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
