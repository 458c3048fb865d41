"""An approval with other arguments

An agent wants to refund a whole order, though only one item was broken. The approver need not
refuse and hope for a better try. They correct the amount, and approve that.
"""

import asyncio
import sys

from synaptum import (
    Agent,
    DecisionError,
    MemoryCheckpointer,
    Risk,
    Session,
    Suspended,
    SynaptumError,
    control,
    tool,
)
from synaptum.policies import require_approval
from synaptum.testing import Meter, calls, says, scripted_or_live


@tool(risk=Risk.DESTRUCTIVE)
def refund(order: str, euros: int) -> str:
    """Send a customer their money back."""
    print(f"(the bank sends {euros} EUR)")
    return "refunded"


agent = Agent("support", tools=[refund], policy=require_approval(Risk.DESTRUCTIVE))
store = MemoryCheckpointer()
model = scripted_or_live(
    calls("refund", order="A-17", euros=120),
    says("We have refunded the 40 EUR for the kettle."),
    meter=Meter(),
)
TASK = "Order A-17 cost 120 EUR, and its kettle is broken. Refund it."

# %% The approver edits the call
# `arguments` replaces all of the call's arguments. They are checked against the tool's schema at
# once, so after a typing mistake the call is still waiting.


async def review(euros: object) -> None:
    for asked in await control.pending(store):
        edited = asked.arguments | {"euros": euros}
        try:
            await control.approve(
                store, asked.run_id, asked.step_id, by="finance", arguments=edited
            )
            print(f"Asked for {asked.arguments}, and approved {edited}.")
        except DecisionError as error:
            print(error)


# %% The model is told what really ran
# Otherwise it would promise the customer 120 EUR.


async def main() -> None:
    session = Session("ticket-17", model, store)
    try:
        await agent.run(TASK, session=session)
    except Suspended:
        await review("4O")
        await review(40)
    print((await agent.run(session=session)).output)

    for message in (await store.load("ticket-17")).messages:
        for result in message.results:
            print(f"\nThe model read:\n{result.text}")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# An approver can correct a call, and what runs is the corrected one. The journal keeps both
# versions, and a rule that would deny the new arguments still denies them.
