"""An approval from another process

An agent wants to pay two suppliers. Its process ends, and someone answers later from a terminal:
yes to one and no to the other. What then runs is exactly what was approved.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from synaptum import Agent, Risk, Session, SqliteCheckpointer, Suspended, SynaptumError, tool
from synaptum.policies import require_approval
from synaptum.testing import Meter, calls, says, scripted_or_live, together


@tool(risk=Risk.DESTRUCTIVE)
def pay(supplier: str, euros: int) -> str:
    """Pay a supplier by bank transfer."""
    print(f"  (the bank sends {euros} EUR to {supplier})")
    return f"Paid {supplier}."


agent = Agent("payables", tools=[pay], policy=require_approval(Risk.DESTRUCTIVE))
model = scripted_or_live(
    together(
        calls("pay", supplier="Paper Co", euros=900), calls("pay", supplier="Ink Co", euros=7000)
    ),
    lambda request: says(" ".join(result.text for result in request.messages[-1].results)),
    meter=Meter(),
)

# %% The run stops, and holds nothing
# `Suspended` lists every question of the turn. A waiting run has no process, lock or timer, so it
# can wait for days.


def work(path: Path) -> list[str]:
    session = Session("friday", model, SqliteCheckpointer(path))
    try:
        print(" ", agent.run_sync("Pay Paper Co 900 EUR and Ink Co 7000.", session=session).output)
    except Suspended as waiting:
        for asked in waiting.pending:
            print(f"  waiting: {asked.step_id} {asked.tool}({asked.arguments})")
        return [asked.step_id for asked in waiting.pending]
    return []


# %% Someone answers
# These are real `synaptum` commands, each in a process of its own. The last one tries to take back
# a refusal.


def synaptum(path: Path, *words: str) -> None:
    command = [sys.executable, "-m", "synaptum", *words, "--by", "finance", "--store", str(path)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    print(f"  $ synaptum {' '.join(words[:3])}", done.stderr.strip() or "ok", sep="\n    ")


def main(path: Path) -> None:
    print("Friday")
    steps = work(path)
    print("Monday")
    for step in steps[:1]:
        synaptum(path, "approve", "friday", step)
    for step in steps[1:]:
        synaptum(path, "deny", "friday", step, "--reason", "The invoice says 700.")
        synaptum(path, "approve", "friday", step)
    print("Resumed")
    work(path)
    print("Resumed again")
    work(path)


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            main(Path(folder, "runs.db"))
    except SynaptumError as error:
        sys.exit(f"The run stopped: {error}")

# %% What it teaches
# What runs is what was approved, once, and a refusal is final. The model is not asked again, so it
# has no chance to change the arguments, and it reads the reason for the refusal.
