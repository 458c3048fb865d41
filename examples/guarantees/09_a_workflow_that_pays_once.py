"""A workflow that pays once

An order is priced, charged and confirmed, always in that order, so plain Python decides what comes
next. We kill that Python at every moment that matters, and the card is charged once each time.
"""

import asyncio
import sys
from dataclasses import dataclass, field

from synaptum import (
    Agent,
    Flow,
    Happened,
    NotHappened,
    Risk,
    Session,
    SynaptumError,
    ToolContext,
    tool,
    workflow,
)
from synaptum.testing import Meter, crash_test, says, scripted_or_live

# %% The outside world
# This bank does nothing about duplicates, so a repeated charge would show. It can look a charge up
# by its reference, which is how a charge that was cut off halfway gets settled.


@dataclass
class Shop:
    charges: list[tuple[str, int]] = field(default_factory=list)
    emails: list[str] = field(default_factory=list)


def find_charge(ctx: ToolContext[Shop]) -> Happened | NotHappened:
    return Happened("paid") if ctx.idempotency_key in dict(ctx.deps.charges) else NotHappened()


@tool(idempotent=True)
async def price(item: str) -> int:
    """What an item costs, in euros."""
    return {"kettle": 40, "teapot": 25}[item]


@tool(risk=Risk.DESTRUCTIVE, reconcile=find_charge, lands_within=0)
async def charge(euros: int, ctx: ToolContext[Shop]) -> str:
    """Charge the customer's card."""
    ctx.deps.charges.append((ctx.idempotency_key, euros))
    return "paid"


@tool(risk=Risk.DESTRUCTIVE)
async def email(text: str, ctx: ToolContext[Shop]) -> None:
    """Write to the customer."""
    ctx.deps.emails.append(text)


# %% The workflow
# Each `flow.call` and `flow.run` is a step in the journal. After a crash the function is called
# again from the top, and the steps that it had finished return their recorded results.

agent = Agent("writer", instructions="Confirm this order to the customer in one sentence.")
model = scripted_or_live(
    delegates={"writer": [says("Your kettle and teapot are on their way.")]}, meter=Meter()
)


@workflow
async def order(flow: Flow, items: list[str]) -> int:
    total = sum(await asyncio.gather(*(flow.call(price, item=item) for item in items)))
    await flow.call(charge, euros=total)
    await flow.call(email, text=await flow.run(agent, f"{', '.join(items)}: {total} EUR"))
    return total


# %% Once in peace, and then with kills
# `crash_test` simulates a kill before and after every journal write and every tool, and resumes the
# run each time, with a new shop for each trial. The email has no way to be looked up, so after a
# kill inside that tool a person would be asked whether it went out.


def paid_once(shop: Shop) -> None:
    assert [euros for _, euros in shop.charges] == [65], f"the charges are {shop.charges}"
    assert len(shop.emails) == 1, f"the emails are {shop.emails}"


async def main() -> None:
    shop, items = Shop(), ["kettle", "teapot"]
    final = await order.run(items, session=Session("order-17", model, deps=shop))
    print(f"Charged {final.output} EUR, and wrote: {shop.emails[0]}")
    print(await crash_test(order, items, model, world=Shop, check=paid_once))


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A workflow gives plain Python the promises that an agent has, as long as every effect is inside a
# step. [Workflows](../../guides/workflows.md) says what else belongs in one.
