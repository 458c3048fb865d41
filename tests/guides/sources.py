"""What the comment after a figure can use, besides Synaptum's own names."""

import asyncio
import inspect
import json
from functools import cache
from itertools import accumulate, count
from types import SimpleNamespace

from synaptum import Compaction, tool
from tests.benchmarks.context_cost import LONGEST
from tests.benchmarks.page import RESULTS
from tests.context import workload

MiB = 2**20


def default(function, parameter):
    return inspect.signature(function).parameters[parameter].default


def measured(measure, figure):
    """Synaptum's own figure in the benchmark's recorded results."""
    return json.loads(RESULTS.read_text())["figures"][measure]["Synaptum"][figure]


def longest_tool_name():
    return next(n for n in count(1) if tool(lambda: 0, name="a" * n).name != "a" * n) - 1


@cache
def context_cost():
    """The `context_cost` benchmark, by number of turns. It counts tokens, so it never varies."""
    capped, compacted = (
        list(accumulate(asyncio.run(workload.costs(LONGEST, **settings))[0]))
        for settings in ({}, {"compaction": Compaction()})
    )
    best = workload.optima(LONGEST)
    above = [100 * (ours / least - 1) for ours, least in zip(compacted, best, strict=True)]
    return SimpleNamespace(capped=capped, compacted=compacted, best=best, above=above)
