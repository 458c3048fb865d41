"""Synaptum, with each task submitted to a `Runner` and followed to its answer."""

from contextlib import asynccontextmanager

from synaptum import Runner, Session
from tests.benchmarks.drivers.synaptum import prepared


@asynccontextmanager
async def start(work):
    async with prepared(work) as (agent, gateway, store):

        async def make_session(run_id, store):
            return Session(run_id, gateway, store)

        async def run(run_id, task):
            return (await runner.follow(await runner.submit(agent, task, run_id=run_id))).output

        async with Runner(store, agent, make_session) as runner:
            yield run
