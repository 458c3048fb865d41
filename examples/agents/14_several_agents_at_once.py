"""Several agents at once, and one that decides

Before a release, one reviewer reads the test results and another the dependency audit. Each gets
its own context, so neither's long reading costs the other anything. A lead weighs what they say.
"""

import asyncio
import sys
from dataclasses import dataclass

from synaptum import Agent, DelegateStep, FinalStep, Limits, Session, SynaptumError, economy, tool
from synaptum.testing import Meter, calls, says, scripted_or_live, together


@tool(idempotent=True)
async def test_results(version: str) -> str:
    """The test run of a version."""
    return "\n".join(f"test_{n} passed" for n in range(400))


@tool(idempotent=True)
async def audit(version: str) -> str:
    """Known vulnerabilities in a version's dependencies."""
    return "\n".join([*(f"lib{n}: clean" for n in range(200)), "imagelib 2.1: HIGH, fixed in 2.2"])


# %% Two reviewers and their lead
# To the lead, a delegate is a tool that takes a brief. These two only read, so when the lead calls
# both in one turn, they work side by side.


@dataclass
class Finding:
    blocks_release: bool
    why: str


SHORT = Limits(max_steps=5)  # Turns multiply: each of a parent's may start a whole child.
quality = Agent(
    "quality", description="Reviews test runs.", tools=[test_results], output=Finding, limits=SHORT
)
security = Agent(
    "security", description="Reviews dependencies.", tools=[audit], output=Finding, limits=SHORT
)
agent = Agent(
    "lead",
    instructions="Ask both reviewers, then decide.",
    delegates=[quality, security],
    limits=SHORT,
)

model = scripted_or_live(
    together(calls("quality", brief="Review 4.2."), calls("security", brief="Review 4.2.")),
    says("Hold 4.2 until imagelib is at 2.2."),
    delegates={
        "quality": [calls("test_results", version="4.2"), says(Finding(False, "400 tests pass"))],
        "security": [calls("audit", version="4.2"), says(Finding(True, "imagelib 2.1 is unsafe"))],
    },
    meter=Meter(),
)


async def main() -> None:
    session = Session("release", model)
    async for step in agent.run("Can we release 4.2?", session=session):
        match step:
            case DelegateStep(call=call, output=Finding() as finding):
                print(f"{call.name:<9} {finding}")
            case FinalStep(output=decision):
                print(f"{'lead':<9} {decision}\n")
    figures = economy(await session.checkpointer.load("release"))
    for each in (*figures.children, figures):
        largest = max((row.chars for row in each.rows), default=0)
        print(f"{each.agent:<9} largest request: {largest:>5,} characters")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A delegate reads a lot in its own context, and hands back a little. It is a run of its own under
# the parent's step, so it is journaled, resumed and counted like any other.
