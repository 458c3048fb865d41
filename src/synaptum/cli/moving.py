"""The commands that copy and remove whole runs."""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from synaptum import control
from synaptum.cli.errors import CommandError
from synaptum.cli.store import RunArgument, StoreOption, opened
from synaptum.cli.terminal import Terminal, deliver
from synaptum.reports.timeline import visible


async def fork(
    run_id: RunArgument,
    new_run_id: Annotated[str, typer.Argument(metavar="NEW", help="The id of the copy.")],
    before: Annotated[str, typer.Option(metavar="STEP", help="The first step to leave out.")],
    setting: StoreOption = None,
) -> None:
    """Copy a run up to a step, under a new id.

    Running the copy executes its tools for real, so a payment is made a second time.
    """
    async with opened(setting, run_id) as store:
        await control.fork(store, run_id, new_run_id, before=before)
    out = Terminal()
    out.line(f"Forked {run_id} as {new_run_id}.")
    out.line(f"Running it does everything from {before} again, effects included.")


async def export(run_id: RunArgument, setting: StoreOption = None) -> None:
    """Write a run as JSON Lines.

    It goes to standard output or, if that is a terminal, to a new file.
    """
    async with opened(setting, run_id) as store:
        deliver(await control.export_run(store, run_id), run_id, ".jsonl")


def import_(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An export, or - for stdin.")],
    run_id: Annotated[
        str | None, typer.Option("--as", metavar="RUN", help="Give the run another id.")
    ] = None,
    setting: StoreOption = None,
) -> None:
    """Add an exported run to a store, which may be new."""

    async def add(data: bytes) -> str:
        async with opened(setting, create=True) as store:
            added = await control.import_run(store, data, run_id=run_id)
        return f"Imported {added} into {store.location}."

    # Input is read outside the event loop, which would hold back Ctrl-C until it ended.
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    Terminal().line(asyncio.run(add(data)))


def delete(
    run_id: RunArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    setting: StoreOption = None,
) -> None:
    """Remove a run for good."""

    async def find() -> str:
        async with opened(setting, run_id) as store:
            await store.read(run_id)  # Not `load`, since a damaged run can be deleted.
        return store.location

    async def remove() -> None:
        async with opened(setting, run_id) as store:
            await control.delete(store, run_id)

    if not yes:
        confirm(f"{run_id} from {asyncio.run(find())}")
    asyncio.run(remove())
    Terminal().line(f"Deleted {run_id}.")


def confirm(what: str) -> None:
    if not sys.stdin.isatty():
        raise CommandError(f"Deleting {what} cannot be undone. Add --yes to do it.")
    typer.confirm(visible(f"Delete {what} for good?"), abort=True, err=True)
