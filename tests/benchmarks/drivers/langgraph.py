"""LangGraph as `create_agent` builds it. With a file, each checkpoint is awaited."""

from contextlib import asynccontextmanager, nullcontext

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from tests.benchmarks.workload import ANSWER, INSTRUCTIONS, NO_LIMIT


async def answer(work, messages, first=0):
    """The scripted reply to a history whose task is at index `first`."""
    results = (len(messages) - first) // 2
    number = await work.ask(messages[first].content, results, messages[-1].content)
    if number is None:
        return AIMessage(ANSWER)
    call = ToolCall(id=f"c{number}", name="read_page", args={"number": number})
    return AIMessage("", tool_calls=[call])


def client(work):
    return ChatOpenAI(model="bench", base_url=work.url, api_key="none", streaming=work.streamed)


def prebuilt(work, saver):
    class Scripted(BaseChatModel):
        def _llm_type(self):
            return "bench"

        def _generate(self, *_, **__):
            raise NotImplementedError("The benchmark is async.")

        async def _agenerate(self, messages, **_):
            reply = await answer(work, messages, first=1)
            return ChatResult(generations=[ChatGeneration(message=reply)])

        def bind_tools(self, *_, **__):
            return self

    model = client(work) if work.url else Scripted()
    return create_agent(model, [work.tool()], system_prompt=INSTRUCTIONS, checkpointer=saver)


@asynccontextmanager
async def start(work, build=prebuilt):
    opening = AsyncSqliteSaver.from_conn_string(work.file) if work.file else nullcontext()
    async with opening as saver:
        graph = build(work, saver)
        saving = {"durability": "sync"} if saver else {}

        async def run(run_id, task):
            config = {"recursion_limit": NO_LIMIT, "configurable": {"thread_id": run_id}}
            given = task and {"messages": [HumanMessage(task)]}
            return (await graph.ainvoke(given, config, **saving))["messages"][-1].content

        yield run
