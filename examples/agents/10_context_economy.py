"""What the model sees each turn, and what it costs

Checkout has started to fail, and an agent reads the service's log to find out why. The log is
long, and a model has no memory: whatever enters its context is sent again on every later turn.
Nothing breaks when that goes wrong. The run only costs more, so this page measures it.
"""

import asyncio
from itertools import count

from synaptum import Agent, Limits, ModelStep, RunState, Session, ToolStep, economy, tool
from synaptum.testing import calls, says, scripted_or_live

# %% A tool with too much to say
# Nine hundred healthy lines, and the one that matters at the very end.


@tool(idempotent=True)
def read_log(service: str) -> str:
    """The latest lines of a service's log."""
    lines = [f"INFO {service} order={7000 + n} status=200 pool={n // 45}/20" for n in range(900)]
    return "\n".join([*lines, f"ERROR {service} connection pool exhausted (20/20)"])


@tool(idempotent=True)
def last_deploy(service: str) -> str:
    """What the latest deploy of a service changed."""
    return f"{service} v81: retry failed payments, on a new connection each time"


async def investigate(run_id: str, **settings) -> RunState:
    model = scripted_or_live(
        calls("read_log", service="checkout"),
        calls("last_deploy", service="checkout"),
        says("Since v81, each payment retry takes a connection, and the pool has run out."),
    )
    session = Session(run_id, model)
    agent = Agent("on-call", tools=[read_log, last_deploy], **settings)
    await agent.run("Why is checkout failing?", session=session)
    return await session.checkpointer.load(run_id)


# %% Measuring what was sent
# The journal can rebuild every request, so there is nothing to instrument.


def sent(run: RunState) -> list[int]:
    requests = [step.request for step in run.steps if isinstance(step, ModelStep)]
    return [
        sum(len(m.text) + sum(len(result.text) for result in m.results) for m in request.messages)
        for request in requests
    ]


# %% With the cap, and without
# By default a result enters the context at 16,000 characters at most: its head, a notice and its
# tail. The journal keeps all of it.


async def compare() -> RunState:
    whole = await investigate("whole", limits=Limits(max_tool_chars=None))
    capped = await investigate("capped")
    print("characters sent    no cap    capped")
    for turn, (a, b) in enumerate(zip(sent(whole), sent(capped), strict=False), start=1):
        print(f"turn {turn:<10}{a:>10,}{b:>10,}")
    for step in capped.steps:
        if isinstance(step, ToolStep) and step.seen and step.seen != step.result:
            lines = step.seen.text.splitlines()
            notice = next(line for line in lines if line.startswith("[…"))
            print("\nThe model read:", lines[0], notice, lines[-1], sep="\n  ")
    return capped


# %% A clock in the instructions
# A provider's cache matches a request from its first byte, and the instructions come first. Put
# the time in them, and no turn can reuse the one before. This clock ticks once per reading, so
# that the page prints the same each time.


async def main() -> None:
    print(f"\n{economy(await compare()).report()}")
    seconds = count(10)
    ticking = await investigate("clock", instructions=lambda: f"It is 03:20:{next(seconds)}.")
    print(f"\n{economy(ticking).report()}")


asyncio.run(main())

# %% What it teaches
# A run costs what its model rereads, so cap what enters the context and keep its start unchanged.
# The report names the step and the cause of each rewrite of the prefix.
#
# The token counts above are the script's, which declares a measured zero for the cache. With a real
# model they are the provider's, and whatever it does not report shows as "unmeasured".
