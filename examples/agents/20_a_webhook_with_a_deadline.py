"""A webhook with a deadline

An agent sends a contract out for signing. The signing service calls back when the client signs,
which may be never, so the wait has a deadline. A wait with nothing but a deadline is a sleep that
survives a restart.
"""

import asyncio
import sys
from datetime import timedelta

from synaptum import (
    Agent,
    MemoryCheckpointer,
    Risk,
    Session,
    Suspended,
    SynaptumError,
    ToolContext,
    Wait,
    control,
    tool,
)
from synaptum.testing import FakeClock, Meter, calls, says, scripted_or_live

# %% Two tools that wait
# The first gives the service its run's id and its step's id, as you would in a callback address.
# If nobody answers in time, a tool's result is the `otherwise` value.

callbacks: list[tuple[str, str]] = []


@tool(risk=Risk.DESTRUCTIVE)
def get_signature(client: str, ctx: ToolContext) -> Wait[str]:
    """Send a client the contract, and wait for them to sign it."""
    callbacks.append((ctx.run_id, ctx.step_id))
    return Wait(f"{client} to sign", expires_in=timedelta(days=3), otherwise="not signed in time")


@tool(idempotent=True)
def sleep_a_week() -> Wait[str]:
    """Do nothing for a week."""
    return Wait("a week to pass", expires_in=timedelta(weeks=1), otherwise="A week has passed.")


agent = Agent(
    "contracts",
    instructions="Get the contract signed. If that fails, sleep a week and send it once more.",
    tools=[get_signature, sleep_a_week],
)
model = scripted_or_live(
    calls("get_signature", client="Paper Co"),
    calls("sleep_a_week"),
    calls("get_signature", client="Paper Co"),
    lambda request: says(f"The contract was {request.messages[-1].results[0].text}."),
    meter=Meter(),
)

# %% The webhook
# This is all that your web handler has to do, once it has checked who is calling.

store = MemoryCheckpointer()


async def on_webhook(run_id: str, step_id: str) -> None:
    await control.answer(store, run_id, step_id, "signed by the director", by="signing service")


# %% Eleven days pass
# A `FakeClock` lets us skip ahead. Here we resume the run by hand each time. In a service, a
# [`Runner`](../../guides/background.md) does that whenever an answer or a deadline arrives.


async def work(day: int) -> None:
    session = Session("contract-5", model, store)
    try:
        final = await agent.run("Get Paper Co to sign.", session=session)
        print(f"Day {day}: {final.output}")
    except Suspended as waiting:
        print(f"Day {day}: waiting for {waiting.pending[0].reason}")


async def main() -> None:
    store.clock = clock = FakeClock()
    await work(day=0)
    clock.advance(timedelta(days=3))
    await work(day=3)
    clock.advance(timedelta(days=7))
    await work(day=10)
    clock.advance(timedelta(days=1))
    if callbacks:
        await on_webhook(*callbacks[-1])
    await work(day=11)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A wait ends with its answer or at its deadline, whichever comes first. The deadline is in the
# journal, so no process has to stay alive to keep it.
