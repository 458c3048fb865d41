"""The commands for a fleet of workers. They need the `temporal` extra, and import it late."""

from __future__ import annotations

import asyncio
import importlib
import os
import signal
import sys
import traceback
from contextlib import suppress
from types import ModuleType
from typing import Annotated, Any

import typer

from synaptum import Agent
from synaptum.cli.errors import CommandError, suggestion
from synaptum.cli.store import StoreOption, opened
from synaptum.cli.terminal import Terminal, tell

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def worker(
    target: Annotated[
        str, typer.Argument(metavar="MODULE:NAME", help="An agent, or a list of agents.")
    ],
    concurrency: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many runs of each agent at once.")
    ] = 100,
    setting: StoreOption = None,
) -> None:
    """Work on submitted runs, until stopped.

    If the module has make_session(run_id, store), it makes each run's Session.
    """
    from synaptum.integrations.temporal import Fleet
    from synaptum.integrations.temporal.serving import checked_agents

    # Imported outside the event loop, since a module may start one of its own.
    module, found = _find(target)
    agents, make_session = checked_agents(found), getattr(module, "make_session", None)

    async def work() -> None:
        async with opened(setting, create=True) as store:
            working = asyncio.create_task(
                Fleet(store).work(agents, make_session, concurrency=concurrency)
            )
            _drain_on_signal(working)
            names = ", ".join(agent.name for agent in agents)
            sessions = "make_session" if make_session else "the environment's model and no deps"
            tell(f"Starting a worker for {names} on {store.location}, with {sessions}.")
            with suppress(asyncio.CancelledError):
                await working

    asyncio.run(work())


async def submit(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="The name of a worker's agent.")],
    task: Annotated[
        str | None, typer.Argument(metavar="TASK", help="Leave it out to resume --id.")
    ] = None,
    run_id: Annotated[
        str | None, typer.Option("--id", metavar="RUN", help="Random by default.")
    ] = None,
    follow_up: Annotated[
        bool, typer.Option("--follow-up", help="Add TASK to the conversation in --id.")
    ] = False,
    message_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Makes a follow-up safe to repeat.")
    ] = None,
    setting: StoreOption = None,
) -> None:
    """Queue a task for a worker, and print the run's id."""
    from synaptum.integrations.temporal import Fleet

    if run_id is None and (task is None or follow_up):
        raise CommandError("Give a TASK to start a run, or --id to say which run to go on with.")
    async with opened(setting, create=task is not None) as store:
        fleet = Fleet(store)
        submitted = await fleet.submit(
            agent, task, run_id=run_id, follow_up=follow_up, message_id=message_id
        )
        Terminal().line(submitted)
        if not await fleet._has_workers(agent):
            tell(f"Warning: No worker has an agent named {agent!r} yet. The run waits for one.")


def _find(target: str) -> tuple[ModuleType, Any]:
    path, _, name = target.rpartition(":")
    if not all(part.isidentifier() for part in (*path.split("."), name)) or path.endswith(".py"):
        raise CommandError(
            f"{target!r} is not MODULE:NAME. For `agents` in billing.py, write billing:agents."
        )
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(path)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{path}.".startswith(f"{error.name}."):
            raise CommandError(
                f"There is no module {path!r}. Start the worker in its folder, or install it."
            ) from None
        raise CommandError(f"Importing {path} failed.\n{traceback.format_exc().rstrip()}") from None
    if not hasattr(module, name):
        agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        known = f" Its agents are {', '.join(agents)}." if agents else ""
        raise CommandError(f"{path} has no {name!r}.{suggestion(name, vars(module)) or known}")
    return module, getattr(module, name)


def _drain_on_signal(working: asyncio.Task[None]) -> None:
    loop = asyncio.get_running_loop()

    def drain() -> None:
        working.cancel()
        tell("Stopping once the steps in flight finish. A second signal stops at once.")

    def on_signal(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(drain)

    for number in _STOP_SIGNALS:
        signal.signal(number, on_signal)
