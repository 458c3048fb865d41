"""Waking the runs that someone has decided on.

Whoever decides only writes to the store, and needs to know nothing of Temporal. The workers look
there, so there is no second step for a crash to come before.
"""

from __future__ import annotations

import asyncio
import logging
import uuid
from typing import NoReturn

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from synaptum import JournalError
from synaptum.integrations.temporal.workflow import WAKE, workflow_id
from synaptum.journal.tree import root_id
from synaptum.stores import Checkpointer, Head

_PAUSE = 1.0
_log = logging.getLogger("synaptum")


async def wake_decided_runs(store: Checkpointer, client: Client) -> NoReturn:
    signalled: set[str] = set()
    is_failing = False
    while True:
        try:
            news = {_news_id(head): head.run_id for head in await store.heads_with_unread()}
            signalled.intersection_update(news)
            for news_id, run_id in news.items():
                if news_id not in signalled:
                    await _signal(client, root_id(run_id), news_id)
                    signalled.add(news_id)
            is_failing = False
        except (JournalError, RPCError) as error:
            if not is_failing:
                _log.warning("Decisions wake no run until this passes: %s", error)
            is_failing = True
        await asyncio.sleep(_PAUSE)


def _news_id(head: Head) -> str:
    """The same on every worker, until another message comes or the run is written to."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{head.run_id} {head.updated_at} {head.unread}"))


async def _signal(client: Client, run_id: str, news_id: str) -> None:
    # Temporal drops a request id that it has seen, so many workers send one signal between them.
    request = SignalWorkflowExecutionRequest(
        namespace=client.namespace,
        workflow_execution=WorkflowExecution(workflow_id=workflow_id(run_id)),
        signal_name=WAKE,
        identity=client.identity,
        request_id=news_id,
    )
    try:
        await client.workflow_service.signal_workflow_execution(request, retry=True)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:  # Not every run in a store is the fleet's.
            raise
