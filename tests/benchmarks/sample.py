"""One sample, in a process of its own. It prints its figures, or fails if the work was not done.

python -m tests.benchmarks.sample synaptum in_turn '{"turns": 100}'
"""

import asyncio
import gc
import importlib
import json
import os
import sys
from statistics import median

from tests.benchmarks.meters import Stopwatch, resident_kb, stalls, stored_bytes
from tests.benchmarks.workload import ANSWER, PAGE_CHARS, Work, check, page


async def finish(run, run_id, turns):
    check(await run(run_id, str(turns)), ANSWER, "The answer")


async def warm(run, work, turns):
    """Get lazy imports, connections and the making of pages out of the way."""
    await finish(run, "warm", 2)
    for number in range(turns):
        page(number)
    work.asked = work.read = 0
    gc.collect()


async def in_turn(start, turns, seconds=1, **settings):
    """One run after another, for at least `seconds`."""
    work, times = Work(**settings), []
    async with start(work) as run:
        await warm(run, work, turns)
        empty, overall = work.file and stored_bytes(work.file), Stopwatch()
        while not times or overall.wall() < seconds:
            watch = Stopwatch()
            await finish(run, f"r{len(times)}", turns)
            times.append((watch.cpu(), watch.wall()))
        check(work.read, turns * len(times), "The number of tool calls")
        cpu, wall = (median(column) / turns * 1e6 for column in zip(*times, strict=True))
        figures = {"cpu_us": cpu, "wall_us": wall}
        if work.file:
            figures["disk"] = (stored_bytes(work.file) - empty) / (work.read * PAGE_CHARS)
    return figures


async def at_once(start, runs, file, turns=5, delay=0.05):
    """Runs that all start in the same instant, on a model that takes `delay` seconds."""
    work = Work(file, delay=delay)
    async with start(work) as run:
        await warm(run, work, turns)
        idle = resident_kb()
        async with stalls() as gaps:
            watch = Stopwatch()
            await asyncio.gather(*(finish(run, f"r{n}", turns) for n in range(runs)))
            figures = {"wall_s": watch.wall(), "cpu_s": watch.cpu()}
    check((work.asked, work.read), (runs * (turns + 1), runs * turns), "Model and tool calls")
    # The first gap is the one in which the caller makes the tasks, and each takes its first step.
    figures |= {"stall_ms": max(gaps), "later_stall_ms": max(gaps[1:], default=0)}
    return figures | {"kb_per_run": (resident_kb(peak=True) - idle) / runs}


async def die(start, turns, file):
    """Leave a run whose process ended, with no clean-up, while the model was answering."""

    def vanish():
        print("{}", flush=True)
        os._exit(0)

    async with start(Work(file, before_answer=vanish)) as run:
        await run("r", str(turns))
    raise RuntimeError("The run ended without its last model call.")


async def resume(start, file):
    """From making the agent and opening the file to the model call that `die` cut short."""
    reached = []
    work = Work(file, before_answer=lambda: reached.append(watch.wall()))
    gc.collect()
    watch = Stopwatch()
    async with start(work) as run, stalls() as gaps:
        check(await run("r", None), ANSWER, "The answer")
    check((work.asked, work.read), (1, 0), "Model and tool calls after the crash")
    return {"wall_ms": reached[0] * 1e3, "stall_ms": max(gaps)}


async def one_after_another(start, runs, file, wave=100):
    """Resident memory after a tenth of the runs, and after all of them."""
    work, resident = Work(file), []
    async with start(work) as run:
        for first in range(0, runs, wave):
            await asyncio.gather(*(finish(run, f"r{first + n}", 1) for n in range(wave)))
            resident.append(resident_kb() / 1e3)
    check(work.read, runs, "The number of tool calls")
    return {"early_mb": resident[len(resident) // 10 - 1], "late_mb": resident[-1]}


# The rest import Synaptum, which a peer's environment lacks.


async def listing(_, **settings):
    from tests.benchmarks.full_store import time_listings

    return await time_listings(**settings)


async def idle(_, **settings):
    from tests.benchmarks.idle_runs import measure_idle

    return await measure_idle(**settings)


async def growth(_, case, file):
    from tests.benchmarks.growth import CASES

    return await CASES[case](file)


async def profile(_, file):
    from tests.benchmarks.breakdown import break_down

    return await break_down(file)


if __name__ == "__main__":
    driver, name, settings = sys.argv[1:]
    samples = (in_turn, at_once, die, resume, one_after_another, listing, idle, growth, profile)
    sample = next(each for each in samples if each.__name__ == name)
    start = importlib.import_module(f"tests.benchmarks.drivers.{driver}").start
    print(json.dumps(asyncio.run(sample(start, **json.loads(settings)))))
