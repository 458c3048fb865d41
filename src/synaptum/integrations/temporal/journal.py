"""Recording why a worker gave a run up."""

from __future__ import annotations

from synaptum.engine import finish
from synaptum.engine.owner import Owner
from synaptum.stores import Checkpointer
from synaptum.values.errors import JournalError


async def record_failure(store: Checkpointer, run_id: str, error: Exception) -> None:
    owner = await Owner.take(store, run_id)
    try:
        if (await owner.load()).tasks:
            await finish.record_failure(owner, error)
    except JournalError as fault:
        if fault.transient:  # Otherwise the run is damaged, and says so to whoever reads it.
            raise
    finally:
        await owner.leave(None)
