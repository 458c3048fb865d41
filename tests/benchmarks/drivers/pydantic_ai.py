"""Pydantic AI. With a file, a run is a DBOS workflow, and the file is put in WAL mode to help."""

from contextlib import asynccontextmanager

from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.benchmarks.drivers.dbos import configured
from tests.benchmarks.workload import ANSWER, INSTRUCTIONS, NO_LIMIT


def _model(work):
    async def scripted(messages, _):
        task, last = messages[0].parts[0].content, messages[-1].parts[0].content
        number = await work.ask(task, len(messages) // 2, last)
        call = ToolCallPart("read_page", {"number": number}, f"c{number}")
        # A reply with no usage would have it estimated, at a cost that grows with the history.
        usage = RequestUsage(input_tokens=1, output_tokens=1)
        return ModelResponse([TextPart(ANSWER) if number is None else call], usage=usage)

    if not work.url:
        return FunctionModel(scripted)
    return OpenAIChatModel("bench", provider=OpenAIProvider(base_url=work.url, api_key="none"))


def _runner(work, tool, *capabilities):
    settings = {"instructions": INSTRUCTIONS, "tools": [tool], "capabilities": capabilities}
    agent = Agent(_model(work), name="reader", **settings)
    options = {"usage_limits": UsageLimits(request_limit=NO_LIMIT)}
    if work.streamed:
        options["event_stream_handler"] = _drain

    async def run(run_id, task):
        return (await agent.run(task, **options)).output

    return run


async def _drain(_, events):
    async for _ in events:
        pass


@asynccontextmanager
async def start(work):
    if not work.file:
        yield _runner(work, work.tool())
        return

    async def run(run_id, task):
        if task is None:  # Launching has already set it going again.
            handle = await DBOS.retrieve_workflow_async(run_id)
            return await handle.get_result()
        with SetWorkflowID(run_id):
            return await workflow(run_id, task)

    with configured(work.file):
        workflow = DBOS.workflow()(_runner(work, DBOS.step()(work.tool()), DBOSDurability()))
        DBOS.launch()
        yield run
