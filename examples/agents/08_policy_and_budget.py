"""An agent that moves money

A refund agent works through a queue. Instructions can ask it to be careful, but only code can make
it: a policy looks at each call before it runs, and a budget caps what the run may spend.
"""

import asyncio
import sys
from collections import defaultdict
from decimal import Decimal

from synaptum import Agent, LimitExceeded, Risk, Session, SynaptumError, ToolStep, tool
from synaptum.policies import Deny, Proposal, budget
from synaptum.testing import Meter, calls, scripted_or_live

PAID_FOR = {"A-1": Decimal(40), "A-2": Decimal(25), "A-3": Decimal(60), "A-4": Decimal(15)}
refunded: defaultdict[str, Decimal] = defaultdict(Decimal)


@tool(risk=Risk.DESTRUCTIVE)
def refund(order: str, euros: Decimal) -> str:
    """Send money back to an order's card."""
    refunded[order] += euros
    return f"refunded {euros} EUR for {order}"


# %% A policy is a function
# It gets the call with its arguments already validated, so `euros` is a `Decimal` whatever the
# model wrote. It returns `None` to allow the call, or `Deny`, `Ask` or `Stop`.


def no_more_than_was_paid(call: Proposal) -> Deny | None:
    if call.tool == "refund":
        order = call.arguments["order"]
        left = PAID_FOR.get(order, 0) - refunded[order]
        if not 0 < call.arguments["euros"] <= left:
            return Deny(f"{order} has {left} EUR left to refund.")
    return None


agent = Agent("refunds", tools=[refund], policy=[no_more_than_was_paid, budget(tokens=350)])
model = scripted_or_live(
    calls("refund", order="A-1", euros=40),
    calls("refund", order="A-2", euros="2500"),
    calls("refund", order="A-2", euros=25),
    calls("refund", order="A-3", euros=60),
    calls("refund", order="A-4", euros=15),
    meter=Meter(),
)


async def main() -> None:
    task = "Refund in full: A-1 (40 EUR), A-2 (25.00), A-3 (60) and A-4 (15)."
    session = Session("queue", model)
    try:
        async for step in agent.run(task, session=session):
            if isinstance(step, ToolStep) and step.result:
                print(step.result.text)
    except LimitExceeded as error:
        usage = (await session.checkpointer.load("queue")).usage
        print(f"{error}{' (The tokens are estimated.)' if usage.estimated else ''}")
    print("\nMoney that moved:", sum(refunded.values()), "EUR")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A policy decides what may run, whatever the model was talked into. A denial is told to the model,
# which can correct itself; a budget is counted from the journal, so a restart does not reset it.
