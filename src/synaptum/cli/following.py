"""Watching a run that another process is writing."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from synaptum import Runner, RunState, Status, SynaptumError
from synaptum.extending import root_id
from synaptum.reports.timeline import Entry, Wording, timeline
from synaptum.stores import Checkpointer

_ENDED = (Status.FINISHED, Status.CANCELLED, Status.FAILED)
# Some changes are no step: the owner dies, or someone decides while no process has the run.
_LONGEST_SILENCE = 1.0
_PAUSE = 0.25


async def news(store: Checkpointer, run: RunState, say: Wording) -> AsyncIterator[Entry | RunState]:
    """Each entry when it appears or changes, and the run whenever it comes to rest, until it ends.

    A run that waits for a person, or whose process died, has not ended.
    """
    told: dict[str, tuple[str, str]] = {}
    stepped, rested, pause = asyncio.Event(), None, _PAUSE
    following = asyncio.create_task(_follow(store, run.run_id, stepped))
    try:
        while True:
            for entry in timeline(run, say):
                if told.get(entry.key) != (entry.summary, entry.note):
                    told[entry.key] = (entry.summary, entry.note)
                    yield entry
            before, rested = rested, (run.status, run.updated_at, run.pending)
            if run.status is not Status.RUNNING and rested != before:
                yield run
            if run.status in _ENDED:
                return
            await asyncio.sleep(pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(stepped.wait(), _LONGEST_SILENCE)
            stepped.clear()
            started = time.monotonic()
            run = await store.load(run.run_id)
            # Each look reads the whole journal, so a long run is looked at less often.
            pause = max(_PAUSE, 5 * (time.monotonic() - started))
    finally:
        following.cancel()


async def _follow(store: Checkpointer, run_id: str, stepped: asyncio.Event) -> None:
    with suppress(SynaptumError):  # The timeline shows how it ended.
        async for _ in Runner(store).follow(root_id(run_id)):
            stepped.set()
    stepped.set()
