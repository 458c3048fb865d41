"""Pay invoices on three workers, through kills and database crashes; then some more in peace.

    python -m tests.benchmarks.chaos [RUNS [LEASE]]

It needs what `nox -s services` needs. Everything runs on this machine, with a database that waits
for the disk. By default, the workers are started with `--lease 3`. It fails unless every run
finishes and each is paid once.
"""

import asyncio
import logging
import os
import statistics
import sys
import tempfile

from tests.services.chaos import Chaos, Plan
from tests.services.payments import World
from tests.services.servers import Postgres, Temporal


def measure(plan):
    with Postgres(fsync=True) as postgres, Temporal() as temporal:
        os.environ["TEMPORAL_ADDRESS"] = temporal.address
        with tempfile.TemporaryDirectory() as folder:
            report = asyncio.run(Chaos(plan, postgres, World(folder)).run())
    print(
        f"{plan.runs} runs, {report.kills} kills, {plan.crashes} database crashes: each paid once, "
        f"in {report.seconds:.0f} s, {plan.runs / report.seconds:.1f} runs/s "
        f"(load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)"
    )
    if times := report.takeovers:
        print(f"  lost payments that the hook settled: {dict(report.settled)}")
        print(
            f"  takeover, lease {plan.lease:g} s: median {statistics.median(times):.1f} s, "
            f"from {min(times):.1f} to {max(times):.1f} s, of {len(times)}"
        )


if __name__ == "__main__":
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    lease = float(sys.argv[2]) if len(sys.argv) > 2 else 3
    measure(
        Plan(runs, inside=max(2, runs // 100), outside=max(1, runs // 100), crashes=3, lease=lease)
    )
    measure(Plan(max(1, runs // 5), lease=lease))
