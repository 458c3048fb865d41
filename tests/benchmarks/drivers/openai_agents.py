"""The OpenAI Agents SDK. With a file, each run has a `SQLiteSession` in it."""

import json
from contextlib import ExitStack, asynccontextmanager, closing

import agents
from openai import AsyncOpenAI
from openai.types import responses

from tests.benchmarks.workload import ANSWER, INSTRUCTIONS, NO_LIMIT

agents.set_tracing_disabled(True)


class Scripted(agents.Model):
    stream_response = None

    def __init__(self, work):
        self._work = work

    async def get_response(self, system_instructions, input, *_, **__):
        number = await self._work.ask(input[0]["content"], len(input) // 2, input[-1].get("output"))
        return agents.ModelResponse([_item(number)], agents.Usage(), None)


def _item(number):
    if number is not None:
        arguments = json.dumps({"number": number})
        return responses.ResponseFunctionToolCall(
            call_id=f"c{number}", name="read_page", arguments=arguments, type="function_call"
        )
    part = responses.ResponseOutputText(text=ANSWER, annotations=[], type="output_text")
    return responses.ResponseOutputMessage(
        id="m", content=[part], role="assistant", status="completed", type="message"
    )


@asynccontextmanager
async def start(work):
    model = Scripted(work)
    if work.url:
        client = AsyncOpenAI(base_url=work.url, api_key="none")
        model = agents.OpenAIChatCompletionsModel("bench", client)
    tools = [agents.function_tool(work.tool())]
    agent = agents.Agent("reader", model=model, instructions=INSTRUCTIONS, tools=tools)

    async def run(run_id, task):
        if work.streamed:
            result = agents.Runner.run_streamed(agent, task, max_turns=NO_LIMIT)
            async for _ in result.stream_events():
                pass
            return result.final_output
        saved = work.file and files.enter_context(closing(agents.SQLiteSession(run_id, work.file)))
        result = await agents.Runner.run(agent, task or [], max_turns=NO_LIMIT, session=saved)
        return result.final_output

    with ExitStack() as files:
        yield run
