"""Kill workers at random instants, and check that no effect is repeated and no result lost.

    python -m tests.benchmarks.soak [KILLS]

Unlike the test suite's kills, these come from outside, so they also land inside SQLite's commits.
"""

import random
import sys
import tempfile
import time
from collections import Counter

from tests.durability.scenario import KILLED, World, exit_code, one_at_a_time, see_through, spawn


def main(wanted):
    rng, kills, runs = random.Random(0), Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        _, clean = one_at_a_time(World(folder))
    while kills.total() < wanted:
        with tempfile.TemporaryDirectory() as folder:
            world = World(folder)
            _, sent = see_through(world, lambda world=world: launch(world, rng, kills))
        assert sent == clean
        runs += 1
    print(f"{kills.total()} kills over {runs} runs: no effect repeated, no result lost")
    for moment, count in kills.most_common():
        print(f"  {count:>5} at or just after '{moment}'")


def launch(world, rng, kills):
    """Kill a worker a random while after a random moment of its work, unless it ends first."""
    target = len(world.lines("moments")) + rng.randint(1, 25)
    worker = spawn(world)
    while worker.is_alive() and len(world.lines("moments")) < target:
        time.sleep(0.0001)
    time.sleep(rng.uniform(0, 0.0005))
    worker.kill()
    code = exit_code(worker)
    if code == KILLED:
        kills[world.lines("moments")[-1]] += 1
    return [code]


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
