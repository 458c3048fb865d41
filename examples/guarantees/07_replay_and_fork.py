"""A production run as a regression test, and a fork

Yesterday an agent refunded an order, with an approval from finance. Today someone tidies its code.
Replaying yesterday's journal shows what the edit changed, at no cost and with no refund made. A
fork then shows what the agent would have done had finance said no.
"""

import asyncio
import sys
from contextlib import suppress

from synaptum import (
    Agent,
    MemoryCheckpointer,
    Request,
    Risk,
    Session,
    Suspended,
    SynaptumError,
    ToolStep,
    control,
    tool,
)
from synaptum.policies import require_approval
from synaptum.testing import Meter, calls, replay_test, says, scripted_or_live

# %% The agent

REFUNDS: list[str] = []
RULES = "Refund orders that arrived damaged.\nNever refund more than was paid."


@tool(risk=Risk.DESTRUCTIVE)
async def refund(order: str, euros: int) -> str:
    """Refund an order."""
    REFUNDS.append(order)
    return f"Refunded {euros} EUR for {order}."


agent = Agent("support", instructions=RULES, tools=[refund], policy=require_approval())


def report(request: Request):
    return says(request.messages[-1].results[0].text)


model = scripted_or_live(calls("refund", order="A-17", euros=40), report, meter=Meter())
store = MemoryCheckpointer()

# %% Yesterday, in production
# An export is a file of JSON Lines, which can be committed beside the tests.


async def yesterday() -> bytes:
    session = Session("ticket-17", model, store)
    with suppress(Suspended):
        await agent.run("Order A-17 (40 EUR) arrived damaged.", session=session)
    for call in await control.pending(store):
        await control.approve(store, call.run_id, call.step_id, by="finance")
    print("Yesterday:", (await agent.run(session=session)).output)
    return await control.export_run(store, "ticket-17")


if __name__ == "__main__":
    try:
        recording = asyncio.run(yesterday())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")


# %% Today, in a test
# Replies, results and decisions come from the recording. The instructions and the policy are
# today's, so those are what is tested.


async def today(recording: bytes) -> None:
    shorter = "Refund orders that arrived damaged."
    versions = {
        "Unchanged": agent,
        "Shorter rules": Agent(
            "support", instructions=shorter, tools=[refund], policy=require_approval()
        ),
        "No policy": Agent("support", instructions=RULES, tools=[refund]),
    }
    for label, version in versions.items():
        try:
            print(f"\n{label}: {await replay_test(version, recording)} requests match.")
        except AssertionError as failure:
            print(f"\n{label}: {failure}")


if __name__ == "__main__":
    asyncio.run(today(recording))


# %% What if
# A fork keeps the past up to a step, and goes on from there for real. It inherits no approval, so
# the refund waits again.


async def what_if() -> None:
    refunds = [s for s in (await store.load("ticket-17")).steps if isinstance(s, ToolStep)]
    if not refunds:
        print("\nThe model asked for no refund, so there is no decision to change.")
        return
    await control.fork(store, "ticket-17", "what-if", before=refunds[0].step_id)
    session = Session("what-if", model, store)
    with suppress(Suspended):
        await agent.run(session=session)
    for call in await control.pending(store):
        await control.deny(store, call.run_id, call.step_id, by="finance", reason="Send a photo.")
    print("\nThe fork:", (await agent.run(session=session)).output)


if __name__ == "__main__":
    try:
        asyncio.run(what_if())
        print("Refunds made in all:", REFUNDS)
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A journal can rebuild every request that was sent, so any run is a regression test already
# written. A replay tells you that the model would be asked something else; to learn what it would
# then answer, fork the run.
