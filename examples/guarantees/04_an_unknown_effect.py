"""An effect whose outcome is unknown

The bank takes a payment, and the connection drops before it says so. Retrying may pay twice, and
giving up may not pay at all. No runtime can know which. This one says that it does not know.
"""

import asyncio

from synaptum import (
    Agent,
    Happened,
    NotHappened,
    Risk,
    Session,
    ToolContext,
    UncertainEffect,
    control,
    tool,
)
from synaptum.testing import calls, says, scripted_or_live

# %% A bank with a bad line
# It files each payment under the reference that it was given, and does nothing about duplicates.
# The reference is the call's idempotency key, which is the same at every attempt.

payments: list[tuple[str, int]] = []


def pay(euros: int, ctx: ToolContext) -> str:
    """Pay the rent."""
    payments.append((ctx.idempotency_key, euros))
    # expected: pay raises ConnectionResetError
    raise ConnectionResetError("the line dropped")


def ask_the_bank(reference: str) -> Happened | NotHappened:
    found = [euros for key, euros in payments if key == reference]
    return Happened(f"The bank confirms {found[0]} EUR.") if found else NotHappened()


model = scripted_or_live(
    calls("pay", euros=800),
    lambda request: says(request.messages[-1].results[0].text),
)

# %% A person settles it
# The model is not told that the call failed, since it would simply ask again. However often the run
# is retried, it waits.


async def with_a_person() -> None:
    agent, session = Agent("rent", tools=[tool(pay, risk=Risk.DESTRUCTIVE)]), Session("may", model)
    for _ in range(2):
        try:
            await agent.run("Pay the rent, 800 EUR.", session=session)
        except UncertainEffect as waiting:
            print("  unknown:", waiting.pending[0].reason)
    for asked in await control.pending(session.checkpointer):
        outcome = ask_the_bank(asked.idempotency_key)
        await control.settle(session.checkpointer, "may", asked.step_id, outcome, by="finance")
    print(" ", (await agent.run(session=session)).output)


# %% Or the tool does
# With a `reconcile` hook, the runtime asks the bank by itself.


async def with_a_hook() -> None:
    careful = tool(
        pay, risk=Risk.DESTRUCTIVE, reconcile=lambda ctx: ask_the_bank(ctx.idempotency_key)
    )
    agent = Agent("rent", tools=[careful])
    print(" ", (await agent.run("Pay the rent, 800 EUR.", session=Session("june", model))).output)


print("May")
asyncio.run(with_a_person())
print("June")
asyncio.run(with_a_hook())
print("Payments at the bank:", [euros for _, euros in payments])

# %% What it teaches
# An effect is never repeated behind your back: when its outcome is unknown, the run waits until a
# person or a hook finds out. A crash inside the tool is treated in the same way.
