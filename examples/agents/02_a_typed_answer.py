"""Several tools, and a typed answer

An invoice has arrived, and it should match what was ordered and what was delivered. The agent
checks both, and its verdict goes to another program, so it has to be data and not prose.
"""

import sys
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from synaptum import Agent, Session, SynaptumError, tool
from synaptum.testing import Meter, calls, says, scripted_or_live, together

# %% Two sources
# A tool may return any ordinary value. Both of these only read and are safe to repeat, so when the
# model asks for both in one turn, they run side by side.


@tool(idempotent=True)
async def purchase_order(number: str) -> dict[str, object]:
    """What was ordered, and at what unit price."""
    return {"number": number, "chairs": 12, "unit_price": Decimal("85.00")}


@tool(idempotent=True)
async def delivery_note(number: str) -> dict[str, object]:
    """What the warehouse received for an order."""
    return {"number": number, "chairs": 10}


# %% The answer's type
# A dataclass, a pydantic model, or anything else that pydantic validates.


@dataclass
class Verdict:
    action: Literal["pay", "dispute"]
    amount_due: Decimal
    reason: str


agent = Agent(
    "payables",
    instructions="Check an invoice against its order and its delivery. We pay for what arrived.",
    tools=[purchase_order, delivery_note],
    output=Verdict,
)

model = scripted_or_live(
    together(calls("purchase_order", number="PO-88"), calls("delivery_note", number="PO-88")),
    says({"action": "dispute", "amount_due": "850.00", "reason": "10 of 12 chairs arrived"}),
    meter=Meter(),
)

TASK = "The invoice for PO-88 bills 12 chairs, 1020.00 in all."

if __name__ == "__main__":
    try:
        verdict = agent.run_sync(TASK, session=Session(gateway=model)).output
        print(verdict)
        print("Billed in excess:", Decimal("1020.00") - verdict.amount_due)
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# With `output=`, the answer is a value of your type, and your type checker knows it. An answer that
# does not fit goes back to the model with its errors, so your code never sees one.
