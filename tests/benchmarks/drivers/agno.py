"""Agno. With a file, it is told to save the run after every batch of tool calls."""

import json
from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.base import Model
from agno.models.openai.like import OpenAILike
from agno.models.response import ModelResponse
from agno.run.agent import RunOutput

from tests.benchmarks.workload import ANSWER, INSTRUCTIONS


def scripted(work):
    class Scripted(Model):
        invoke = invoke_stream = ainvoke_stream = None
        _parse_provider_response = _parse_provider_response_delta = None

        async def ainvoke(self, messages, **_):
            results = len(messages) // 2 - 1
            number = await work.ask(messages[1].content, results, messages[-1].content)
            reply = ModelResponse(role="assistant", content=ANSWER if number is None else None)
            if number is not None:
                function = {"name": "read_page", "arguments": json.dumps({"number": number})}
                reply.tool_calls = [{"id": f"c{number}", "type": "function", "function": function}]
            return reply

    return Scripted("bench")


@asynccontextmanager
async def start(work):
    model = OpenAILike("bench", base_url=work.url, api_key="none") if work.url else scripted(work)
    saving = {"db": SqliteDb(db_file=work.file), "checkpoint": "tool-batch"} if work.file else {}
    tools = [work.tool()]
    agent = Agent(
        id="reader", model=model, instructions=INSTRUCTIONS, tools=tools, telemetry=False, **saving
    )

    async def run(run_id, task):
        ids = {"run_id": run_id, "session_id": run_id}
        if work.streamed:
            events = agent.arun(task, stream=True, yield_run_output=True, **ids)
            [output] = [event async for event in events if isinstance(event, RunOutput)]
        else:
            output = await (agent.arun(task, **ids) if task else agent.acontinue_run(**ids))
        return output.content

    yield run
