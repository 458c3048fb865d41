"""Opening a recorded run, for the kits that take one."""

from __future__ import annotations

import os
from pathlib import Path

from synaptum import ConfigurationError, MemoryCheckpointer, control
from synaptum.stores import Checkpointer


async def open_recording(recording: object, run_id: str | None) -> tuple[Checkpointer, str]:
    """A store that holds the recorded run, and its id there."""
    if isinstance(recording, Checkpointer):
        if run_id is None:
            raise ConfigurationError("Say which run of the store is meant: (agent, store, run_id).")
        return recording, run_id
    if isinstance(recording, (str, os.PathLike)):
        try:
            recording = Path(recording).read_bytes()
        except (OSError, ValueError) as error:
            raise ConfigurationError(
                f"The recording {str(recording)[:200]!r} cannot be read as a file "
                f"({type(error).__name__}). Give the path of an exported run, or its bytes."
            ) from error
    if not isinstance(recording, bytes):
        raise ConfigurationError(
            f"recording is of type {type(recording).__name__}. Give a store and a run id, or the "
            "path or the bytes of an exported run."
        )
    store = MemoryCheckpointer()
    exported = await control.import_run(store, recording)
    return store, run_id or exported


async def as_it_stood(
    source: Checkpointer, run_id: str, step_id: str, into: MemoryCheckpointer | None = None
) -> MemoryCheckpointer:
    """A copy of the run up to a step. When a cancellation struck is not the agent's to repeat."""
    scratch, store = MemoryCheckpointer(), into or MemoryCheckpointer()
    await control.import_run(scratch, await control.export_run(source, run_id), run_id="whole")
    await control.fork(scratch, "whole", "past", before=step_id)
    await control.import_run(store, await control.export_run(scratch, "past"), run_id=run_id)
    return store
