"""Runs that between them hold every kind of record, and the agents that can resume them.

    python -m tests.journal.sample NAME

writes them to kept/NAME.sqlite and kept/NAME/*.jsonl. Those files are never made again: every later
release must open and resume them as they are, so change these agents only by adding to them.
"""

import asyncio
import shutil
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from synaptum import (
    Agent,
    Compaction,
    Document,
    Happened,
    Image,
    Limits,
    Message,
    ProviderError,
    Reasoning,
    Response,
    Risk,
    Role,
    Sampling,
    Session,
    SqliteCheckpointer,
    SynaptumError,
    ToolContext,
    control,
    tool,
)
from synaptum.policies import require_approval
from synaptum.testing import FakeGateway, Meter, calls, says, together
from synaptum.tools.delegates import RemoteAgent
from tests.support import Died

KEPT = Path(__file__).parent / "kept"


@tool(idempotent=True)
async def read(size: int) -> str:
    """Read a log."""
    return "año\0 " * (size // 5)


@tool(risk=Risk.DESTRUCTIVE)
async def pay(euros: int, ctx: ToolContext, to: str = "supplier") -> str:
    """Pay."""
    ctx.deps.act(f"pay {euros} {ctx.idempotency_key}")
    return f"paid {euros}"


class Far(RemoteAgent):
    name, description, risk = "far", "Works elsewhere.", Risk.WRITE

    async def start(self, brief, ctx):
        return "task-1"

    async def join(self, task_id, ctx):
        ctx.deps.act(f"join {task_id}")
        return "joined"

    async def cancel(self, task_id):
        pass


class World:
    def __init__(self, fault=None):
        self.fault, self.effects = fault, []

    def act(self, effect):
        if self.fault:
            raise self.fault
        self.effects.append(effect)


def agent(instructions="Be careful."):
    return Agent(
        "clerk",
        instructions=instructions,
        tools=[pay],
        catalogue=[read],
        delegates=[Agent("payer", tools=[pay]), Far()],
        output=int,
        policy=require_approval(
            lambda call: call.arguments.get("euros", 0) > 9, expires_in=timedelta(days=100_000)
        ),
        limits=Limits(max_tool_chars=2_000),
        sampling=Sampling(temperature=0, extra={"seed": 1}),
        compaction=Compaction(keep_results=1),
    )


def reading(size):
    return calls("call_tool", name="read", arguments={"size": size})


THINKS = Response(Message(Role.ASSISTANT, (Reasoning("Hm.", {"anthropic": {"signature": "S"}}),)))
SCRIPTS = {
    "finished": [
        ProviderError("busy", retryable=True, retry_after=0),
        together(THINKS, reading(5_000), calls("pay", euros=10), calls("pay", euros=20)),
        "not a number",
        "1",
        "2",
    ],
    "compacted": [
        *[together(says("talk " * 200), reading(900))] * 6,
        together(*[reading(5_000)] * 4),
        "1",
    ],
    "waiting": [calls("payer", brief="Pay 30."), "1"],
    "uncertain": [calls("pay", euros=1), "1"],
    "settled": [calls("pay", euros=2), "1"],
    "remote": [calls("far", brief="Go."), "1"],
    "failed": [ProviderError("no key"), "1"],
    "cancelled": [calls("pay", euros=40), "1"],
}


def session(run_id, store, world, **options):
    gateway = FakeGateway(
        *SCRIPTS[run_id.removeprefix("fork of ")],
        delegates={"payer": [calls("pay", euros=30), "paid"]},
        meter=Meter(window=1_600) if run_id == "compacted" else None,
    )
    return Session(run_id, gateway, store, deps=world, **options)


async def write(store):
    async def go(run_id, task=None, fault=None, **options):
        with suppress(SynaptumError, Died):
            own = session(run_id, store, World(fault), accept_changes=True)
            await agent().run(task, session=own, **options)

    with suppress(SynaptumError):
        task = ["Go.", Image(b"\x89PNG", "image/png"), Document(b"%PDF", name="a.pdf")]
        await agent("Older.").run(task, session=session("finished", store, World()))
    await control.approve(store, "finished", "000002-tool", by="finance", reason="agreed")
    await control.deny(store, "finished", "000003-tool", by="audit", reason="no")
    await go("finished")
    await go("finished", "More.", follow_up=True, message_id="m2")
    await control.fork(store, "finished", "fork of finished", before="000005-model")
    faults = {"uncertain": Died(), "settled": OSError("reset"), "remote": Died()}
    for run_id in list(SCRIPTS)[1:]:
        await go(run_id, "Go.", faults.get(run_id))
    await control.settle(store, "settled", "000001-tool", Happened("paid 2"), by="finance")
    await control.cancel(store, "cancelled", by="ops", reason="wrong customer")
    await go("cancelled")


async def keep(name, write):
    (KEPT / name).mkdir()
    async with SqliteCheckpointer(KEPT / f"{name}.sqlite") as store:
        await write(store)
        for run in await control.runs(store):
            exported = await control.export_run(store, run.run_id)
            (KEPT / name / f"{run.run_id.replace(' ', '-')}.jsonl").write_bytes(exported)
    shutil.rmtree(KEPT / f"{name}.sqlite-owners")


if __name__ == "__main__":
    asyncio.run(keep(sys.argv[1], write))
