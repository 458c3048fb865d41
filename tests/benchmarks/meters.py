"""Reading time, stalls, memory and disk from inside a sample."""

import asyncio
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path


class Stopwatch:
    """Seconds since it was made. The CPU is the whole process's, so a writer thread counts."""

    def __init__(self):
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def wall(self):
        return time.perf_counter() - self._wall

    def cpu(self):
        return time.process_time() - self._cpu


@asynccontextmanager
async def stalls():
    """Give a list that collects, in ms, how long the loop went without running a 1 ms timer."""
    loop, gaps = asyncio.get_running_loop(), []

    def beat(last):
        nonlocal timer
        gaps.append((loop.time() - last) * 1e3)
        timer = loop.call_later(0.001, beat, loop.time())

    timer = loop.call_later(0.001, beat, loop.time())
    try:
        yield gaps
        await asyncio.sleep(0.003)
    finally:
        timer.cancel()


def resident_kb(peak=False):
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1.024


def stored_bytes(file):
    """What the database takes, without the write-ahead log, which is reused."""
    with closing(sqlite3.connect(file)) as db:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return db.execute(query).fetchone()[0]
