"""One agent, one tool

A customer asks where their order is. The model cannot know, so we give it a function that does.
That is all an agent is: a model, some instructions, and tools that it may ask to have run.
"""

import sys
from typing import Annotated

from synaptum import Agent, Session, SynaptumError, tool
from synaptum.testing import calls, says, scripted_or_live

# %% A tool is a function
# The model is shown the function's name, its docstring, and each parameter's type and note.
# Whatever it sends is checked against those types before the function runs.

ORDERS = {"A-1042": {"status": "shipped", "carrier": "Northpost", "arrives": "Thursday"}}


@tool(idempotent=True)
def find_order(order_id: Annotated[str, "The order's number, such as A-1001"]) -> dict[str, str]:
    """Look up where an order is."""
    print(f"(looking up {order_id})")
    return ORDERS.get(order_id, {"status": "no such order"})


# %% The agent

agent = Agent(
    "support",
    instructions="You answer questions about orders. Look them up, and be brief.",
    tools=[find_order],
)

# %% The model, scripted or real
# The script stands in for the model, and for nothing else: the tool really runs. When the
# environment names a model, the script is ignored.

model = scripted_or_live(
    calls("find_order", order_id="A-1042"),
    says("Order A-1042 is on its way with Northpost, and arrives on Thursday."),
)

# %% Run it
# A real model may refuse, or never finish. A run that ends with no answer raises a `SynaptumError`
# that says why.

if __name__ == "__main__":
    try:
        final = agent.run_sync("Where is my order A-1042?", session=Session(gateway=model))
        print(final.output)
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A tool is a typed function, and an agent is a model that may call it. The runtime asks the model,
# runs what it asks for, hands back the result, and repeats until there is an answer.
#
# Give the session a store on disk, and the same agent survives a crash. See that next, in [Killed,
# and resumed](../guarantees/02_killed_and_resumed.md).
