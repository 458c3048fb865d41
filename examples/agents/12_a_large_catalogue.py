"""Three hundred tools

A back-office agent can reach every report and action of the company. Describing them all would
fill each request before the work began, so the model is given a way to search them.
"""

import asyncio
import json
import sys

from synaptum import Agent, Risk, Session, SynaptumError, ToolStep, economy, tool
from synaptum.policies import Deny
from synaptum.testing import Meter, calls, says, scripted_or_live

# %% The catalogue

SUBJECTS = ["invoices", "payroll", "stock", "returns", "shipping", "contracts"]


def report_tool(subject: str, shop: int):
    def report(month: str) -> str:
        return f"{subject} at shop {shop} in {month}: 1,204"

    report.__doc__ = f"The monthly total of {subject} at shop {shop}."
    return tool(report, name=f"{subject}_shop_{shop}", idempotent=True)


@tool(risk=Risk.DESTRUCTIVE)
def write_off_stock(shop: int) -> str:
    """Write off a shop's returns as lost stock."""
    return "written off"


TOOLS = [report_tool(subject, shop) for subject in SUBJECTS for shop in range(1, 51)]
TOOLS.append(write_off_stock)

# %% Search, then call
# With `catalogue=`, the model sees two tools, `search_tools` and `call_tool`, however many stand
# behind them. The policy still sees the real tool, with its own risk.

agent = Agent(
    "back-office",
    catalogue=TOOLS,
    policy=lambda call: None if call.risk is Risk.READ else Deny("This agent only reads."),
)
model = scripted_or_live(
    calls("search_tools", query="returns of shop 17"),
    calls("call_tool", name="returns_shop_17", arguments={"month": "May"}),
    calls("call_tool", name="write_off_stock", arguments={"shop": 17}),
    says("Shop 17 had 1,204 returns in May. I am not allowed to write them off."),
    meter=Meter(),
)


async def main() -> None:
    session = Session("returns", model)
    async for step in agent.run("Total shop 17's returns in May; write them off.", session=session):
        if isinstance(step, ToolStep) and step.result:
            text = step.result.text
            if step.call.name == "search_tools" and text.startswith("["):
                text = "best match " + json.loads(text)[0]["name"]
            print(f"{step.call.name:<16} {text}")
    sent = economy(await session.checkpointer.load("returns")).context["(tool definitions)"]
    whole = sum(len(each.name + each.description + json.dumps(each.parameters)) for each in TOOLS)
    print(f"\nCharacters of tool definitions in each request: {sent:,}, and not {whole:,}")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A catalogue costs a small prefix that never changes, whatever its size. Each call keeps its own
# tool's validation, risk and approval.
