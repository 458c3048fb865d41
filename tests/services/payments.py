"""An agent that pays invoices, for worker processes that are killed, frozen and drained.

The ledger is a file that the runtime knows nothing about, and it does not deduplicate. A fault is
a file named after a run and a moment, which the first process to reach that moment uses up.
"""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from synaptum import (
    Agent,
    Happened,
    NotHappened,
    Risk,
    Session,
    ToolContext,
    tool,
)
from synaptum.policies import require_approval
from synaptum.testing import FakeGateway, calls


class Event(NamedTuple):
    run_id: str
    what: str
    key: str
    pid: int
    at: float


class World:
    def __init__(self, folder):
        self.folder = Path(folder)

    def note(self, file, run_id, what, key="-"):
        with (self.folder / file).open("a") as opened:
            opened.write(f"{run_id} {what} {key} {os.getpid()} {time.time()}\n")

    def read(self, file, run_id=None, what=None):
        path = self.folder / file
        # The last piece is empty, or a line that is being written.
        rows = map(str.split, path.read_text().split("\n")[:-1] if path.exists() else [])
        found = [Event(*row[:3], int(row[3]), float(row[4])) for row in rows]
        return [e for e in found if run_id in (None, e.run_id) and what in (None, e.what)]

    def plant(self, fault, run_id, moment):
        (path := self.folder / f"{fault}.{run_id}.{moment}").touch()
        return path

    def strike(self, run_id, moment):
        for fault, number in (("kill", signal.SIGKILL), ("freeze", signal.SIGSTOP)):
            with suppress(FileNotFoundError):
                (self.folder / f"{fault}.{run_id}.{moment}").unlink()
                self.note("events", run_id, fault)
                signal.raise_signal(number)

    async def moment(self, ctx, moment):
        self.note("events", ctx.run_id, moment, ctx.idempotency_key)
        self.strike(ctx.run_id, moment)
        while (self.folder / f"hold.{ctx.run_id}.{moment}").exists():
            await asyncio.sleep(0.02)


def look_up(ctx):
    paid = any(each.key == ctx.idempotency_key for each in ctx.deps.read("ledger", ctx.run_id))
    ctx.deps.note("events", ctx.run_id, "found" if paid else "not-found")
    return Happened("paid") if paid else NotHappened()


@tool(idempotent=True)
async def invoice() -> str:
    return "120 EUR, to Acme"


@tool(risk=Risk.DESTRUCTIVE, reconcile=look_up, lands_within=0.1)
async def pay(euros: int, ctx: ToolContext) -> str:
    await ctx.deps.moment(ctx, "paying")
    await asyncio.sleep(0.02)  # The way to the bank and back, for a kill to land in.
    ctx.deps.note("ledger", ctx.run_id, euros, ctx.idempotency_key)
    await asyncio.sleep(0.02)
    await ctx.deps.moment(ctx, "paid")
    return "paid"


class Model(FakeGateway):
    def __init__(self, world):
        super().__init__(calls("invoice"), calls("pay", euros=120), "done")
        self.world = world

    async def invoke_model(self, request, ctx):
        await self.world.moment(ctx, ctx.step_id)
        return await super().invoke_model(request, ctx)


agent = Agent("payer", tools=[invoice, pay], policy=require_approval())


def make_session(run_id, store):
    world = World(os.environ["WORLD"])
    # Before any claim, so that whoever finds this process dead can tell which leases it had.
    (world.folder / f"owner.{os.getpid()}.{store._background.tables._token}").touch()
    return Session(run_id, Model(world), store, deps=world)


def start_worker(dsn, world, lease=600):
    command = ["synaptum", "worker", f"{__name__}:agent", "--lease", str(lease)]
    with (world.folder / "workers.log").open("a") as log:
        return subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "SYNAPTUM_STORE": dsn, "WORLD": str(world.folder)},
            stdout=log,
            stderr=log,
        )
