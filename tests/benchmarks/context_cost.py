"""What a long run's input costs with each setting, beside the least that masking could make it.

python -m tests.benchmarks.context_cost
"""

import asyncio
from itertools import accumulate

from synaptum import Compaction
from tests.context import workload

LONGEST = 300


async def main():
    best = workload.optima(LONGEST)
    capped = list(accumulate((await workload.costs(LONGEST))[0]))
    compacted = list(accumulate((await workload.costs(LONGEST, compaction=Compaction()))[0]))
    print(f"{'turns':>5}{'cap only':>12}{'Compaction()':>14}{'optimum':>12}{'over it':>9}")
    for n in (30, 100, 300):
        over = compacted[n] / best[n] - 1
        print(f"{n:>5}{capped[n]:>12,.0f}{compacted[n]:>14,.0f}{best[n]:>12,.0f}{over:>9.1%}")
    overs = {n: compacted[n] / best[n] - 1 for n in range(1, LONGEST + 1)}
    worst = max(overs, key=overs.get)
    print(f"Over all lengths: {sum(overs.values()) / LONGEST:.1%} on average, ", end="")
    print(f"{overs[worst]:.1%} at worst ({worst} turns), ", end="")
    print(f"more than 10% at {sum(over > 0.1 for over in overs.values())} of {LONGEST}")


if __name__ == "__main__":
    asyncio.run(main())
