"""Where the CPU of one of Synaptum's turns goes."""

import asyncio
import cProfile
import pstats
import queue
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import synaptum
from tests.benchmarks.drivers.synaptum import start
from tests.benchmarks.meters import Stopwatch
from tests.benchmarks.workload import ANSWER, Work, check, page

RUNS, TURNS, WRITES_PER_TURN = 10, 100, 2
COMMITS = RUNS * TURNS * WRITES_PER_TURN
_PARTS = ("engine", "journal", "context", "tools", "stores")


async def break_down(file):
    return await _by_package() | await _by_thread(file) | await _bare_commits(f"{file}-bare")


async def _repeat(run, name):
    for number in range(RUNS):
        check(await run(f"{name}{number}", str(TURNS)), ANSWER, "The answer")


async def _by_package():
    """In memory, as percentages. Time in C counts for the function that called it."""
    async with start(Work()) as run:
        await _repeat(run, "warm")
        with cProfile.Profile(builtins=False) as profile:
            await _repeat(run, "r")
    stats, library, shares = pstats.Stats(profile), Path(synaptum.__file__).parent, Counter()
    for (file, *_), (_, _, own, *_) in stats.stats.items():
        part = next((name for name in _PARTS if Path(file).is_relative_to(library / name)), "rest")
        shares[part] += 100 * own / stats.total_tt
    largest = max(own for _, _, own, *_ in stats.stats.values())
    return {**shares, "largest": 100 * largest / stats.total_tt}


async def _by_thread(file):
    async with start(Work(file)) as run:
        await _repeat(run, "warm")
        watch, began = Stopwatch(), time.thread_time()
        await _repeat(run, "r")
        loop = time.thread_time() - began
        return {"loop_us": _per_turn(loop), "writer_us": _per_turn(watch.cpu() - loop)}


async def _bare_commits(file):
    """As many synced commits, of one row each, with no index and no check."""
    with closing(sqlite3.connect(file, isolation_level=None, check_same_thread=False)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)")
        commit = partial(db.execute, "INSERT INTO t VALUES (?)", [page(0)[:400]])
        watch = Stopwatch()
        for _ in range(COMMITS):
            commit()
        return {"bare_us": _per_turn(watch.cpu()), "threaded_us": await _on_a_thread(commit)}


async def _on_a_thread(commit):
    """The least that keeps a commit off the loop: an executor would cost more."""
    loop, waiting = asyncio.get_running_loop(), queue.SimpleQueue()

    def write():
        for _ in range(COMMITS):
            done = waiting.get()
            commit()
            loop.call_soon_threadsafe(done.set_result, None)

    threading.Thread(target=write, daemon=True).start()
    watch = Stopwatch()
    for _ in range(COMMITS):
        waiting.put(done := loop.create_future())
        await done
    return _per_turn(watch.cpu())


def _per_turn(seconds):
    return seconds / (RUNS * TURNS) * 1e6
