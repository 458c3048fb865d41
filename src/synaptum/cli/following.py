"""Watching a run that another process is writing."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator

from synaptum import RunState, Status
from synaptum.reports.timeline import Entry, Wording, timeline
from synaptum.stores import Checkpointer

_ENDED = (Status.FINISHED, Status.CANCELLED, Status.FAILED)
_PAUSE = 0.25


async def news(store: Checkpointer, run: RunState, say: Wording) -> AsyncIterator[Entry | RunState]:
    """Each entry when it appears or changes, and the run whenever it comes to rest, until it ends.

    A run that waits for a person, or whose process died, has not ended.
    """
    told: dict[str, tuple[str, str]] = {}
    while True:
        for entry in timeline(run, say):
            if told.get(entry.key) != (entry.summary, entry.note):
                told[entry.key] = (entry.summary, entry.note)
                yield entry
        if run.status is not Status.RUNNING:
            yield run
        if run.status in _ENDED:
            return
        run = await _changed(store, run)


async def _changed(store: Checkpointer, run: RunState) -> RunState:
    pause = _PAUSE
    while True:
        await asyncio.sleep(pause)
        started = time.monotonic()
        now = await store.load(run.run_id)
        if _progress(now) != _progress(run):
            return now
        # Each look reads the whole journal, so a long run is looked at less often.
        pause = max(_PAUSE, 5 * (time.monotonic() - started))


def _progress(run: RunState) -> object:
    """A parent writes nothing while its children work."""
    return run.updated_at, run.status, run.pending, [*map(_progress, run.children.values())]
