"""Listing a store that holds many finished runs, and some that wait for a person."""

import asyncio
from contextlib import suppress

from synaptum import Agent, Risk, Session, SqliteCheckpointer, Status, Suspended, control, tool
from synaptum.policies import require_approval
from synaptum.testing import FakeGateway, calls
from tests.benchmarks.meters import Stopwatch, stalls
from tests.benchmarks.workload import ANSWER, Work, check

WAVE, PAGE = 500, 50


async def fill(store, runs, waiting):
    """Really run them all. The waiting ones are spread evenly."""
    erase = tool(risk=Risk.DESTRUCTIVE)(Work().tool())
    agent = Agent("reader", tools=[erase], policy=require_approval(Risk.DESTRUCTIVE))
    answers, asks = FakeGateway(ANSWER), FakeGateway(calls(erase.name, number=0))

    async def run(number):
        gateway = answers if number % (runs // waiting) else asks
        with suppress(Suspended):
            session = Session(f"r{number}", gateway, store, tags={"customer": str(number)})
            await agent.run("1", session=session)

    for first in range(0, runs, WAVE):
        await asyncio.gather(*map(run, range(first, min(first + WAVE, runs))))


async def time_listings(file, runs, waiting):
    async with SqliteCheckpointer(file) as store:
        await fill(store, runs, waiting)
    figures = {}
    async with SqliteCheckpointer(file) as store, stalls() as gaps:
        for name, listing, count in (
            ("pending_ms", control.pending(store), waiting),
            ("waiting_ms", control.runs(store, status=Status.WAITING), waiting),
            ("page_ms", control.runs(store, limit=PAGE), min(PAGE, runs)),
            ("agent_page_ms", control.runs(store, agent="reader", limit=PAGE), min(PAGE, runs)),
            ("tag_page_ms", control.runs(store, tags={"customer": "0"}, limit=PAGE), 1),
            ("due_ms", store.heads_due(), 0),
            ("all_ms", control.runs(store), runs),
        ):
            watch = Stopwatch()
            check(len(await listing), count, "The length of a listing")
            figures[name] = watch.wall() * 1e3
    return figures | {"stall_ms": max(gaps)}
