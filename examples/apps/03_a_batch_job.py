"""A batch job

It reads a folder of invoices into typed records, within a budget. Each document is a run of its
own, so a job that is killed at document 400 goes on from there. Run as it is, the file makes a few
documents, runs out of budget, and goes on with more.
[Start it](#start-it) says how to use it for real.
"""

import argparse
import asyncio
import hashlib
import json
import re
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel
from rich.console import Console
from rich.progress import track

import synaptum
from synaptum import Agent, Session, SqliteCheckpointer, control
from synaptum.testing import Meter, says, scripted_or_live

# %% What to extract


class Invoice(BaseModel):
    supplier: str
    euros: Decimal


agent = Agent("reader", instructions="Give this invoice's supplier and total.", output=Invoice)


def stand_in(request: synaptum.Request) -> synaptum.Response:
    """Until you name a model, this reads documents such as "From Paper Co. Total: 12.50"."""
    found = re.search(r"From (.+?)\..*Total: (\d+\.?\d*)", request.messages[0].text, re.DOTALL)
    return says(Invoice(supplier=found[1], euros=found[2]) if found else "I see no invoice.")


model = scripted_or_live(*[stand_in] * 100, meter=Meter())

# %% The documents
# A run's id is a digest of the document's name and text, so a document is paid for again only if it
# has changed. One that cannot be read is reported, and the others go on.

LARGEST = 200_000  # Bytes.


def read(file: Path) -> tuple[str, str]:
    if file.stat().st_size > LARGEST:
        raise ValueError(f"It is over {LARGEST:,} bytes. Split it.")
    text = file.read_text(encoding="utf-8-sig")
    if not text.strip():
        raise ValueError("It is empty.")
    return hashlib.sha256(ascii((file.name, text)).encode()).hexdigest(), text


async def spent_on(store: SqliteCheckpointer, run_id: str, text: str) -> int:
    """Where a server reports no counts, this guesses a token for every three characters."""
    try:
        usage = (await store.load(run_id)).usage
    except synaptum.RunNotFound:
        return 0
    return (len(text) // 3 if usage.input is None else usage.input) + (usage.output or 0)


# %% The job
# Running a finished run again gives its recorded answer, and asks no model. The budget counts what
# these documents cost in earlier attempts too. Those under way when it runs out are finished, so it
# can be overshot by that many. If the provider is down or refuses your key, the job stops.


async def extract(store: SqliteCheckpointer, folder: Path, budget: int, at_once: int) -> bool:
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() == ".txt")
    done = {run.run_id for run in await control.runs(store, status=synaptum.Status.FINISHED)}
    records, problems, todo, spent = {}, {}, [], 0
    for file in files:
        try:
            run_id, text = read(file)
            spent += await spent_on(store, run_id, text)
            todo.append((file.name, run_id, text))
        except (OSError, ValueError) as error:
            is_encoding = isinstance(error, UnicodeError)
            problems[file.name] = "It is not UTF-8. Save it as that." if is_encoding else error
    terminal = Console(stderr=True)
    queue = iter(track(todo, "Reading", console=terminal, disable=not terminal.is_terminal))

    async def worker() -> None:
        nonlocal spent
        for name, run_id, text in queue:
            if run_id in done or spent < budget:
                before = await spent_on(store, run_id, text)
                try:
                    session = Session(run_id, model, store, accept_changes=True)
                    final = await agent.run(text, session=session)
                    records[name] = final.output.model_dump(mode="json")
                except (synaptum.BadAnswer, synaptum.ContextOverflow) as error:
                    problems[name] = error
                after = await spent_on(store, run_id, text)
                spent += after - before

    await asyncio.gather(*(worker() for _ in range(at_once)))
    text = json.dumps(records, indent=2, sort_keys=True)
    (folder / "invoices.json").write_text(text, encoding="utf-8")
    print(f"{len(records)} of {len(files)} .txt files are in invoices.json, for {spent:,} tokens.")
    for name, problem in sorted(problems.items()):
        print(f"  {name!r}: {problem}")
    if left := len(files) - len(records) - len(problems):
        print(f"  The budget is spent, with {left} to go. Raise it with --tokens.")
    return len(records) == len(files)


async def job(folder: Path, budget: int, at_once: int = 8) -> bool:
    async with SqliteCheckpointer(folder / "invoices.db") as store:
        return await extract(store, folder, budget, at_once)


# %% A demonstration


def demonstrate(folder: Path) -> None:
    for number, supplier in enumerate(["Paper Co", "Ink Ltd", "Tape & Sons"], 1):
        (folder / f"{number}.txt").write_text(f"From {supplier}. Total: {number * 12}.50")
    (folder / "4.txt").write_bytes("From Café Sol. Total: 7".encode("latin-1"))
    for budget in (1, 10_000):
        asyncio.run(job(folder, budget, at_once=1))
    print((folder / "invoices.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Read a folder of invoices into invoices.json.")
    parser.add_argument("folder", type=Path, nargs="?", help="without it, a demonstration")
    parser.add_argument("--tokens", type=int, default=1_000_000, help="the budget")
    options = parser.parse_args()
    try:
        if options.folder is None:
            with tempfile.TemporaryDirectory() as temporary:
                demonstrate(Path(temporary))
        elif not options.folder.is_dir():
            parser.error(f"{options.folder} is not a folder.")
        elif not asyncio.run(job(options.folder, options.tokens)):
            sys.exit(1)
    except (synaptum.SynaptumError, KeyboardInterrupt) as error:
        sys.exit(f"The job stopped, and goes on if you run it again. {error}")

# %% Start it
# In a project made with `synaptum new invoices --from apps/03`, this reads the `.txt` files in a
# folder, and writes `invoices.json` there. Stop it however you like, and run it again to go on.
#
# ```sh
# mkdir -p documents && echo "From Paper Co. Total: 12.50" > documents/1.txt
# uv run agent.py documents --tokens 500000
# ```
#
# The answers are kept in that folder's `invoices.db`. Delete it to read every document afresh, as
# you should after changing `Invoice` or going from the script to a real model.

# %% What it teaches
# A batch needs no bookkeeping of its own. Name each run after its input, and the journal knows
# what has been done.
