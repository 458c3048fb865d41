"""Crash-testing your agent

A refund tool is declared idempotent, so the runtime feels free to repeat it after a crash. The
declaration is wrong, and no ordinary test would notice. One call crashes the agent everywhere that
it can crash, and finds the moment at which a customer is refunded twice.
"""

import asyncio
import sys
from dataclasses import dataclass, field

from synaptum import Agent, Risk, SynaptumError, ToolContext, tool
from synaptum.policies import require_approval
from synaptum.testing import Meter, calls, crash_test, says, scripted_or_live

# %% The outside world
# Each trial gets a new bank as its `deps`. The bank survives the crash, as a real one would, and
# afterwards the check looks at it. Like most payment services, it ignores a key that it has seen.


@dataclass
class Bank:
    refunds: list[int] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)

    def refund(self, euros: int, key: str | None = None) -> str:
        if key not in self.keys:
            self.refunds.append(euros)
        if key:
            self.keys.add(key)
        return f"refunded {euros} EUR"


def refunded_once(bank: Bank) -> None:
    assert bank.refunds == [40], f"the refunds are {bank.refunds}"


# %% Two versions of a tool
# Both say that they are idempotent. Only the one that passes on its key is.


@tool(name="refund", risk=Risk.DESTRUCTIVE, idempotent=True)
async def without_key(euros: int, ctx: ToolContext) -> str:
    """Refund the customer."""
    return ctx.deps.refund(euros)


@tool(name="refund", risk=Risk.DESTRUCTIVE, idempotent=True)
async def with_key(euros: int, ctx: ToolContext) -> str:
    """Refund the customer."""
    return ctx.deps.refund(euros, key=ctx.idempotency_key)


# %% The test
# The kit gives the approval, crashes before and after every journal write and every tool, and
# resumes each time. It also makes the tool time out and raise, before and after its effect. In a
# test suite the `await` is the whole test.

careless = Agent("support", tools=[without_key], policy=require_approval())
agent = Agent("support", tools=[with_key], policy=require_approval())
model = scripted_or_live(
    calls("refund", euros=40), says("The 40 EUR are on their way."), meter=Meter()
)
TASK = "The kettle arrived broken. Refund its 40 EUR."


async def main() -> None:
    for label, version in [("Without the key", careless), ("\nWith the key", agent)]:
        print(label)
        try:
            print(await crash_test(version, TASK, model, world=Bank, check=refunded_once))
        except AssertionError as failure:
            print(failure)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# The runtime's promises rest on what your tools declare, and a crash test checks the declarations.
# It tries every crash point rather than a random few, so a failure comes back every time, with the
# place named. [Testing](../../guides/testing.md) has the options.
