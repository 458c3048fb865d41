"""Catching a cache regression in a test

Someone adds a helpful line to the instructions: how many tickets are open. Every test of the
agent's answers still passes, and its bill multiplies. This is the test that fails. Like most
tests, it is always scripted.
"""

import asyncio
import sys
from itertools import count

from synaptum import Agent, Session, economy, tool
from synaptum.testing import FakeGateway, Meter, calls, says


@tool(idempotent=True)
async def read_ticket(number: int) -> str:
    """The text of a support ticket."""
    return f"Ticket {number}. " + "The app logs me out when I change networks. " * 20


# %% The test
# A `Meter` estimates tokens from the requests that the agent really builds, and plays the part of a
# prefix cache. It needs no model, so it can run on every commit.


async def check_the_cache(agent: Agent) -> None:
    script = [*(calls("read_ticket", number=n) for n in range(25)), says("One cause: roaming.")]
    session = Session("triage", FakeGateway(*script, meter=Meter()))
    await agent.run("What do this week's tickets have in common?", session=session)
    figures = economy(await session.checkpointer.load("triage"))

    print(f"  {figures.cache_ratio:.0%} from cache (estimated)")
    assert not figures.prefix_rewrites, figures.prefix_rewrites[0]
    assert figures.cache_ratio > 0.9


# %% Before the change, and after

open_tickets = count(40, -1)
agent = Agent("triage", instructions="You triage support tickets.", tools=[read_ticket])
changed = Agent(
    "triage",
    instructions=lambda: f"You triage support tickets. {next(open_tickets)} are still open.",
    tools=[read_ticket],
)

if __name__ == "__main__":
    print("Note: this example is always scripted, and asks no model.", file=sys.stderr)
    for name, version in [("Before", agent), ("After", changed)]:
        print(name)
        try:
            asyncio.run(check_the_cache(version))
            print("  passed")
        except AssertionError as failure:
            rewrite = failure.args[0]
            print(f"  FAILED at {rewrite.step_id}: {rewrite.change}")

# %% What it teaches
# A broken cache is a regression that a test can catch. What changes from turn to turn belongs in a
# tool's result, at the end of the request, and not in the instructions at its start.
