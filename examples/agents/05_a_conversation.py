"""A conversation

A customer writes three times about a parcel. Each message is a new task in the same run, so the
model has the earlier ones, and your web handler keeps nothing but the run's id.
"""

import asyncio
import sys

from synaptum import Agent, MemoryCheckpointer, Session, SynaptumError, tool
from synaptum.testing import Meter, calls, says, scripted_or_live


@tool(idempotent=True)
def track(parcel: str) -> str:
    """Where a parcel is."""
    return f"{parcel} is at the Harbour Street locker until Friday; the locker opens 07:00-22:00"


agent = Agent("parcels", instructions="You help with parcels. Be brief.", tools=[track])
store = MemoryCheckpointer()
model = scripted_or_live(
    says("Of course. What is its number?"),
    calls("track", parcel="P-550"),
    says("It is at the Harbour Street locker until Friday."),
    says("From 7:00 to 22:00."),
    meter=Meter(),
)

# %% The handler
# `follow_up=True` adds a message to the run. `message_id` names it, so that when a client sends
# the same message twice, the second gets the first one's answer.


async def on_message(chat: str, message_id: str, text: str) -> None:
    session = Session(chat, model, store)
    final = await agent.run(text, session=session, follow_up=True, message_id=message_id)
    print(f"> {text}\n  {final.output}{'  (from the journal)' if final.replayed else ''}")


async def main() -> None:
    await on_message("chat-9", "m1", "Can you find my parcel?")
    await on_message("chat-9", "m2", "P-550")
    await on_message("chat-9", "m2", "P-550")  # The phone lost its signal, and tried again.
    await on_message("chat-9", "m3", "When is it open?")
    print("\nMessages in the run:", len((await store.load("chat-9")).tasks))


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A conversation is one run with several tasks, and a message id makes a retry safe. Each request
# starts with the one before it, so a provider's cache keeps serving the history.
