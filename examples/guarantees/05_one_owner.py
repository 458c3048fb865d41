"""One run, one owner

A queue delivers the same job twice, and two processes start on it. One is in the middle of paying
when the other arrives.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from synaptum import (
    Agent,
    Limits,
    Risk,
    RunBusy,
    Session,
    SqliteCheckpointer,
    SynaptumError,
    ToolContext,
    tool,
)
from synaptum.testing import Meter, calls, says, scripted_or_live

# %% The worst moment
# To make the race come out the same each time, the tool itself starts the rival, and waits for it.


def start_rival(path: Path) -> None:
    subprocess.run([sys.executable, __file__, str(path)], check=True)


@tool(risk=Risk.DESTRUCTIVE)
def pay_bonus(euros: int, ctx: ToolContext) -> str:
    """Pay the yearly bonus."""
    print(f"first:  paying {euros} EUR", flush=True)
    start_rival(ctx.deps)
    return "paid"


agent = Agent("payroll", tools=[pay_bonus], limits=Limits(max_steps=4))
model = scripted_or_live(calls("pay_bonus", euros=500), says("The bonus is paid."), meter=Meter())


def work(name: str, path: Path) -> None:
    session = Session("bonus-2027", model, SqliteCheckpointer(path), deps=path)
    try:
        final = agent.run_sync("Pay the bonus, 500 EUR.", session=session)
        print(name, final.output + " (from the journal)" * final.replayed, flush=True)
    except RunBusy:
        print(name, "RunBusy, before any call or effect", flush=True)


if __name__ == "__main__":
    try:
        if len(sys.argv) > 1:
            work("second:", Path(sys.argv[1]))
        else:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                work("first: ", Path(folder, "runs.db"))
                start_rival(Path(folder, "runs.db"))
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# A run has one owner at a time, so a job that is delivered twice is done once. Derive the run's id
# from the job: a rival is turned away while the owner lives, and reads its answer afterwards.
