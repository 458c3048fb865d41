"""LangGraph made as fast as it goes: bare nodes, and checkpoints that hold only what is new."""

from functools import partial
from itertools import chain
from typing import Annotated, TypedDict

from langchain_core.messages import SystemMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import END, StateGraph

from tests.benchmarks.drivers import langgraph
from tests.benchmarks.workload import INSTRUCTIONS


class Conversation(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, updates: list(chain(old, *updates)))]


def by_hand(work, saver):
    read_page, system = work.tool(), SystemMessage(INSTRUCTIONS)
    client = langgraph.client(work).bind_tools([read_page]) if work.url else None

    async def think(state):
        history = state["messages"]
        asking = client.ainvoke([system, *history]) if client else langgraph.answer(work, history)
        return {"messages": [await asking]}

    async def act(state):
        [call] = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(await read_page(**call["args"]), tool_call_id=call["id"])]}

    async def after_thinking(state):
        return "act" if state["messages"][-1].tool_calls else END

    builder = StateGraph(Conversation)
    builder.add_node("think", think)
    builder.add_node("act", act)
    builder.set_entry_point("think")
    builder.add_conditional_edges("think", after_thinking)
    builder.add_edge("act", "think")
    return builder.compile(saver)


start = partial(langgraph.start, build=by_hand)
