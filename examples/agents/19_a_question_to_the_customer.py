"""A question to the customer

A kettle arrived broken, and only the customer can say whether they want another one or their money
back. The agent asks, the run waits for as long as that takes, and the reply becomes the result of
the tool that asked.
"""

import asyncio
import sys
from typing import Literal

from synaptum import (
    Agent,
    DecisionError,
    MemoryCheckpointer,
    Risk,
    Session,
    Suspended,
    SynaptumError,
    Wait,
    control,
    tool,
)
from synaptum.testing import Meter, calls, says, scripted_or_live

# %% A tool that asks
# The tool sends its question and returns a `Wait`, which says what kind of answer will do. That is
# the end of the function. It is not called again when the answer comes, so only one email goes out.

Remedy = Literal["replacement", "refund"]


@tool(risk=Risk.DESTRUCTIVE)
def ask_for_remedy(question: str) -> Wait[Remedy]:
    """Ask the customer whether they want a replacement or a refund."""
    print(f"(an email goes out: {question})")
    return Wait(question, answer=Remedy)


agent = Agent("returns", instructions="Let the customer choose the remedy.", tools=[ask_for_remedy])
store = MemoryCheckpointer()
model = scripted_or_live(
    calls("ask_for_remedy", question="Would you like a new kettle, or your money back?"),
    lambda request: says(f"I have noted that you want a {request.messages[-1].results[0].text}."),
    meter=Meter(),
)

# %% The run waits, and someone answers
# A run that has to wait raises `Suspended`, and is then only a record in the store. With a store on
# disk, another process can answer it days later. That process needs none of the agent's code: the
# store knows the type of the answer, and refuses a wrong one.


async def work() -> None:
    session = Session("return-12", model, store)
    try:
        print((await agent.run("My kettle arrived broken.", session=session)).output)
    except Suspended:
        print("The run is", (await store.load("return-12")).status)


async def reply(choice: str) -> None:
    for asked in await control.pending(store):
        try:
            await control.answer(store, asked.run_id, asked.step_id, choice, by="customer")
            print(f"The customer answers {choice!r}.")
        except DecisionError as error:
            print(error)


async def main() -> None:
    await work()
    await reply("voucher")
    await reply("refund")
    await work()


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A tool that returns `Wait` suspends its run until someone answers, and the answer becomes that
# tool's result. [Waiting](../../guides/waiting.md) has the rules.
