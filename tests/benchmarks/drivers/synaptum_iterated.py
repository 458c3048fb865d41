"""Synaptum, with every step taken from the run. Each has a commit of its own."""

from contextlib import asynccontextmanager

from synaptum import Session
from tests.benchmarks.drivers.synaptum import prepared


@asynccontextmanager
async def start(work):
    async with prepared(work) as (agent, gateway, store):

        async def run(run_id, task):
            steps = agent.run(task, session=Session(run_id, gateway, store))
            return [step async for step in steps][-1].output

        yield run
