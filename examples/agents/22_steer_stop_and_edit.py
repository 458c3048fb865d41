"""Steer, stop and edit

Someone books a table through a chat, and does what people do. They add a wish while the agent is
working, press Stop in the middle of a long reply, and then edit their first message.
"""

import asyncio
import sys

from synaptum import (
    Agent,
    MemoryCheckpointer,
    Phase,
    Risk,
    RunCancelled,
    Session,
    SynaptumError,
    TextDelta,
    ToolStep,
    control,
    tool,
)
from synaptum.testing import Meter, calls, says, scripted_or_live


@tool(idempotent=True)
def free_tables(day: str) -> list[str]:
    """Where there are free tables on a day."""
    return ["inside", "terrace"]


@tool(risk=Risk.WRITE)
def book(day: str, people: int, where: str) -> str:
    """Book a table."""
    return "booking B-31"


agent = Agent("bistro", instructions="You take bookings.", tools=[free_tables, book])
store = MemoryCheckpointer()
model = scripted_or_live(
    calls("free_tables", day="Friday"),
    calls("book", day="Friday", people=2, where="terrace"),
    says("You have a table for two on the terrace."),
    says("We start with onion soup. Then there is trout, duck or a mushroom pie, and after that"),
    says("You already have booking B-31 for two. Shall I change it to four?"),
    meter=Meter(),
)
chat = Session("chat-4", model, store)

# %% Steer
# `control.steer` adds a message to the task in progress, and the model reads it before its next
# turn. Like the other two calls on this page, it works from any process that has the store.


async def steer() -> None:
    print("> A table for two on Friday.")
    run, wishes = agent.run("A table for two on Friday.", session=chat, message_id="m1"), 1
    async for step in run:
        if isinstance(step, ToolStep) and step.phase is Phase.COMPLETED and wishes:
            print("> Outside, if you can.")
            await control.steer(store, "chat-4", "Outside, if you can.", by="guest")
            wishes -= 1
    print(" ", (await run).output)


if __name__ == "__main__":
    try:
        asyncio.run(steer())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% Stop
# `control.cancel(now=True)` stops the model within a second. The conversation keeps the text that
# was streamed, marked as cut off. Our guest presses Stop after one sentence.


async def stop() -> None:
    print("> What is on the menu?")
    run = agent.stream("What is on the menu?", session=chat, follow_up=True, message_id="m2")
    try:
        async for event in run:
            if isinstance(event, TextDelta) and event.text.endswith("."):
                await control.cancel(store, "chat-4", by="guest", now=True)
                await asyncio.sleep(1)  # A script writes its whole reply in no time.
    except RunCancelled:
        print(" ", (await store.load("chat-4")).messages[-1].text.replace("\n", " "))


if __name__ == "__main__":
    try:
        asyncio.run(stop())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% Edit
# `control.rewind` takes back a message and everything after it. It cannot take back the booking, so
# the model is told about that, and need not book a second table.


async def edit() -> None:
    await control.rewind(store, "chat-4", message_id="m1", by="guest")
    await agent.run("A table for four on Friday.", session=chat, follow_up=True, message_id="m1")
    print("The whole conversation, as the model now sees it:")
    for message in (await store.load("chat-4")).messages:
        print(f"{message.role}: {message.text}")


if __name__ == "__main__":
    try:
        asyncio.run(edit())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A conversation can be steered, stopped and edited without losing track of what was really done.
# The journal still holds every message. [Conversations](../../guides/conversations.md) has more.
