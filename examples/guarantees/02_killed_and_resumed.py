"""Killed, and resumed

An agent charges a card and then sends a receipt. Between the two, its process is killed outright,
with no chance to clean up. A second process picks the run up, and the card is charged once.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from synaptum import (
    Agent,
    FinalStep,
    Phase,
    Risk,
    Session,
    SqliteCheckpointer,
    SynaptumError,
    ToolContext,
    tool,
)
from synaptum.testing import Meter, calls, says, scripted_or_live

# %% Two effects
# Each writes to a ledger that the runtime knows nothing about, so a repeat would show there.


def note(ctx: ToolContext, line: str) -> str:
    with (ctx.deps / "ledger.txt").open("a", encoding="utf-8") as ledger:
        print(line, file=ledger)
    return line


@tool(risk=Risk.DESTRUCTIVE)
def charge(invoice: str, euros: int, ctx: ToolContext) -> str:
    """Charge the customer's card for an invoice."""
    return note(ctx, f"charged {euros} EUR for {invoice}")


@tool(risk=Risk.DESTRUCTIVE)
def send_receipt(invoice: str, ctx: ToolContext) -> str:
    """Email the receipt for an invoice."""
    return note(ctx, f"sent the receipt for {invoice}")


agent = Agent("billing", tools=[charge, send_receipt])
model = scripted_or_live(
    calls("charge", invoice="INV-7", euros=120),
    calls("send_receipt", invoice="INV-7"),
    says("INV-7 is paid, and the receipt is on its way."),
    meter=Meter(),
)

# %% The worker
# Starting and resuming are the same code: the same run id, in the same store. The first worker
# stalls once the charge is recorded, to give us time to kill it. If a real model calls no tool,
# that worker just finishes.


async def work(folder: Path, stall: bool) -> None:
    session = Session("invoice-7", model, SqliteCheckpointer(folder / "runs.db"), deps=folder)
    async for step in agent.run("Charge 120 EUR for INV-7, then send a receipt.", session=session):
        if isinstance(step, FinalStep):
            print(f"  {step.output}")
        elif step.phase is Phase.COMPLETED:
            print(f"  {step.step_id:<13} {'from the journal' if step.replayed else 'done now'}")
            if stall and (folder / "ledger.txt").exists():
                print("stalled", flush=True)
                await asyncio.sleep(60)


# %% Kill it, and start another


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print("First process", flush=True)
        command = [sys.executable, __file__, folder]
        with subprocess.Popen([*command, "stall"], stdout=subprocess.PIPE, text=True) as first:
            for line in first.stdout or ():
                if line == "stalled\n":
                    first.kill()
                    print("  killed")
                else:
                    print(line, end="")
        print("\nSecond process", flush=True)
        # The first process has already said whether the replies are scripted.
        second = subprocess.run(command, env=os.environ | {"SYNAPTUM_SCRIPT_NOTICE": "0"})
        ledger = Path(folder, "ledger.txt")
        entries = ledger.read_text("utf-8").splitlines() if ledger.exists() else ["is empty"]
        print("\nThe ledger", *entries, sep="\n  ")
    sys.exit(second.returncode)


if __name__ == "__main__":
    try:
        if len(sys.argv) > 1:
            asyncio.run(work(Path(sys.argv[1]), stall="stall" in sys.argv))
        else:
            main()
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A run lives in its journal, so it outlives its process. What was recorded is read back, and is
# neither paid for nor done again; the second process starts at the first step that has no outcome.
#
# If the kill falls inside a tool, the run has [an unknown effect](04_an_unknown_effect.md). To go
# on building agents, see [A typed answer](../agents/02_a_typed_answer.md).
