"""A workflow with one step for each page. Each step counts as an effect."""

from contextlib import asynccontextmanager

from synaptum import Risk, Session, SqliteCheckpointer, tool, workflow
from tests.benchmarks.workload import read_all


@asynccontextmanager
async def start(work):
    read_page = tool(work.tool(), risk=Risk.WRITE)

    @workflow
    async def reader(flow, task: str) -> str:
        return await read_all(task, lambda number: flow.call(read_page, number=number))

    async def run(run_id, task):
        return (await reader.run(task, session=Session(run_id, None, store))).output

    async with SqliteCheckpointer(work.file) as store:
        yield run
