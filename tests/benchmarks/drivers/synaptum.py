"""Synaptum, with its defaults. In memory it still writes and checks a whole journal."""

from contextlib import asynccontextmanager

from synaptum import Agent, Limits, LocalGateway, Session, SqliteCheckpointer, tool
from synaptum.providers import OpenAIChat
from synaptum.testing import calls, says
from tests.benchmarks.workload import ANSWER, INSTRUCTIONS, NO_LIMIT


class Scripted:
    model = None

    def __init__(self, work):
        self._work = work

    async def complete(self, request, ctx):
        messages = request.messages
        last = messages[-1].content[0].text
        number = await self._work.ask(messages[0].content[0].text, len(messages) // 2, last)
        return says(ANSWER) if number is None else calls("read_page", number=number)

    async def stream(self, request, ctx):
        yield await self.complete(request, ctx)


@asynccontextmanager
async def prepared(work):
    agent = Agent(
        "reader",
        model="bench",
        instructions=INSTRUCTIONS,
        tools=[tool(work.tool())],
        limits=Limits(max_steps=NO_LIMIT),
    )
    gateway = LocalGateway(OpenAIChat(base_url=work.url) if work.url else Scripted(work))
    store = SqliteCheckpointer(work.file) if work.file else None
    yield agent, gateway, store
    if store:
        await store.close()


@asynccontextmanager
async def start(work):
    async with prepared(work) as (agent, gateway, store):
        begin = agent.stream if work.streamed else agent.run

        async def run(run_id, task):
            return (await begin(task, session=Session(run_id, gateway, store))).output

        yield run
