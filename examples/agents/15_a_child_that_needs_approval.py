"""A supervisor whose child needs an approval

A support agent hands a double charge to a billing agent, which wants to refund it. The billing
agent has no policy of its own. The supervisor's covers it, and the whole tree waits.
"""

import asyncio
import sys

from synaptum import (
    Agent,
    Limits,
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
def refund(charge: str, euros: int) -> str:
    """Send a charge back to the card."""
    print(f"(the bank sends {euros} EUR)")
    return "refunded"


SHORT = Limits(max_steps=5)  # Turns multiply: each of a parent's may start a whole child.
billing = Agent("billing", description="Fixes wrong charges.", tools=[refund], limits=SHORT)
agent = Agent(
    "support", delegates=[billing], policy=require_approval(Risk.DESTRUCTIVE), limits=SHORT
)

store = MemoryCheckpointer()
model = scripted_or_live(
    calls("billing", brief="Charge ch_2 of 30 EUR duplicates ch_1. Refund it."),
    says("We charged you twice. The 30 EUR are on their way back."),
    delegates={"billing": [calls("refund", charge="ch_2", euros=30), says("ch_2 is refunded.")]},
    meter=Meter(),
)

# %% One question, and one run to resume
# The question carries the child's run id, which is its parent's and the step that started it. You
# answer there, and you resume the root, which goes straight back inside the child.


async def main() -> None:
    session = Session("ticket-31", model, store)
    try:
        await agent.run("I paid 30 EUR twice: ch_1 and ch_2.", session=session)
    except Suspended:
        print("ticket-31 is", (await store.load("ticket-31")).status)

    for asked in await control.pending(store):
        print(f"{asked.run_id} asks: {asked.tool}({asked.arguments})")
        await control.approve(store, asked.run_id, asked.step_id, by="finance")

    print((await agent.run(session=session)).output)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# Delegating is no way around a policy: a child obeys all its ancestors' rules. Its approval
# suspends the tree and shows once, and the parent cannot finish over it.
