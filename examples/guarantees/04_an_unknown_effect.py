"""An effect whose outcome is unknown

The bank takes a payment, and the connection drops before it says so. Retrying may pay twice, and
giving up may not pay at all. No runtime can know which. This one says that it does not know.
"""

import asyncio
import logging
import sys

from synaptum import (
    Agent,
    Happened,
    NotHappened,
    Risk,
    Session,
    SynaptumError,
    ToolContext,
    UncertainEffect,
    control,
    tool,
)
from synaptum.testing import Meter, calls, says, scripted_or_live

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
    meter=Meter(),
)

# %% A person settles it
# The model is not told that the call failed, since it would simply ask again. However often the run
# is retried, it waits.


agent = Agent("rent", tools=[tool(pay, risk=Risk.DESTRUCTIVE)])


async def with_a_person() -> None:
    session = Session("may", model)
    for _ in range(2):
        try:
            await agent.run("Pay the rent, 800 EUR.", session=session)
        except UncertainEffect as waiting:
            print("  unknown:", waiting.pending[0].reason)
    for asked in await control.pending(session.checkpointer):
        outcome = ask_the_bank(asked.idempotency_key)
        await control.settle(session.checkpointer, "may", asked.step_id, outcome, by="finance")
    print(" ", (await agent.run(session=session)).output)


if __name__ == "__main__":
    # A tool's exception is logged with its traceback. This one is deliberate, so we leave that out.
    logging.getLogger("synaptum").setLevel(logging.CRITICAL)
    try:
        print("May")
        asyncio.run(with_a_person())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% Or the tool does
# With a `reconcile` hook, the runtime asks the bank by itself.

careful = tool(pay, risk=Risk.DESTRUCTIVE, reconcile=lambda ctx: ask_the_bank(ctx.idempotency_key))
with_a_hook = Agent("rent", tools=[careful])

if __name__ == "__main__":
    try:
        print("June")
        final = with_a_hook.run_sync("Pay the rent, 800 EUR.", session=Session("june", model))
        print(" ", final.output)
        print("Payments at the bank:", [euros for _, euros in payments])
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# An effect is never repeated behind your back: when its outcome is unknown, the run waits until a
# person or a hook finds out. A crash inside the tool is treated in the same way.
