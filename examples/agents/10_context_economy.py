"""What the model sees each turn, and what it costs

Checkout has started to fail, and an agent reads the service's log to find out why. The log is
long, and a model has no memory: whatever enters its context is sent again on every later turn.
Nothing breaks when that goes wrong. The run only costs more, so this page measures it.
"""

import asyncio
from itertools import count, zip_longest

from synaptum import (
    Agent,
    BadAnswer,
    LimitExceeded,
    Limits,
    ProviderError,
    RunState,
    Session,
    ToolStep,
    economy,
    tool,
)
from synaptum.testing import Meter, calls, says, scripted_or_live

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


# %% The agent, and a run to measure
# The journal has the size of every request, so there is nothing to instrument. A run that stops
# early can be measured too.

TOOLS = [read_log, last_deploy]
agent = Agent("on-call", tools=TOOLS)
model = scripted_or_live(
    calls("read_log", service="checkout"),
    calls("last_deploy", service="checkout"),
    says("Since v81, each payment retry takes a connection, and the pool has run out."),
    meter=Meter(),
)


async def investigate(run_id: str, investigator: Agent) -> RunState:
    session = Session(run_id, model)
    try:
        await investigator.run("Why is checkout failing?", session=session)
    except (BadAnswer, LimitExceeded, ProviderError) as error:
        print(f"The run {run_id!r} stopped: {error}")
    return await session.checkpointer.load(run_id)


# %% With the cap, and without
# The log enters the context in the second turn, and the third turn pays for it again. By default a
# result is capped at 16,000 characters: its head, a notice and its tail. The journal keeps it all.


def tokens(run: RunState) -> list[str]:
    counts = [turn.usage.input for turn in economy(run).rows]
    return ["unmeasured" if count is None else f"{count:,}" for count in counts]


async def compare() -> None:
    no_cap = Agent("on-call", tools=TOOLS, limits=Limits(max_tool_chars=None))
    whole, capped = await investigate("whole", no_cap), await investigate("capped", agent)
    title = "input tokens (estimated)" if capped.usage.estimated else "input tokens"
    print(f"{title:<24}{'no cap':>12}{'capped':>12}")
    for turn, (a, b) in enumerate(zip_longest(tokens(whole), tokens(capped), fillvalue=""), 1):
        print(f"turn {turn:<19}{a:>12}{b:>12}")
    for step in capped.steps:
        if isinstance(step, ToolStep) and step.seen and step.seen != step.result:
            lines = step.seen.text.splitlines()
            notices = [line for line in lines if line.startswith("[…")]
            print("\nThe model read:", lines[0], *notices, lines[-1], sep="\n  ")
    print(f"\n{economy(capped).report()}")


if __name__ == "__main__":
    asyncio.run(compare())

# %% A clock in the instructions
# A provider's cache matches a request from its first byte, and the instructions come first. Put
# the time in them, and no turn can reuse the one before. This clock ticks once per reading, so
# that the page prints the same each time.

seconds = count(10)
with_a_clock = Agent("on-call", tools=TOOLS, instructions=lambda: f"It is 03:20:{next(seconds)}.")

if __name__ == "__main__":
    ticking = asyncio.run(investigate("clock", with_a_clock))
    print(f"\n{economy(ticking).report()}")

# %% What it teaches
# A run costs what its model rereads, so cap what enters the context and keep its start unchanged.
# The report names the step and the cause of each rewrite of the prefix.
#
# The token counts above are estimates, which the `Meter` makes from the size of each request. With
# a real model they are the provider's, and whatever it does not report shows as "unmeasured".
