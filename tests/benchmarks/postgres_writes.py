"""What a turn costs PostgreSQL: statements, log and disk. Then how many one process can write.

    python -m tests.benchmarks.postgres_writes

A turn is a model call and one tool call, whose 2,000-character result does not compress.
"""

import asyncio
import os
import secrets
import time
from unittest.mock import patch

from synaptum import Agent, PostgresCheckpointer, Session, tool
from synaptum.stores.postgres.database import Database
from synaptum.testing import FakeGateway, calls
from tests.services.servers import Postgres, sql

RUNS, TURNS = 100, 20
USED = """
SELECT pg_current_wal_lsn() - '0/0', sum(pg_total_relation_size(oid)) FROM pg_class
WHERE relnamespace = 'synaptum'::regnamespace AND relkind = 'r'
"""


@tool(idempotent=True)
async def look_up() -> str:
    return secrets.token_urlsafe(1500)


async def cost_of_a_run(dsn, store, turns):
    agent, model = Agent("a", tools=[look_up]), FakeGateway(*[calls("look_up")] * turns, "done")
    (before,), sent, query = sql(dsn, USED), [], Database.query

    def counted(self, statement, values=None):
        sent.append(statement)
        return query(self, statement, values)

    started, cpu = time.monotonic(), time.process_time()
    with patch.object(Database, "query", counted):
        runs = [agent.run("Go.", session=Session(None, model, store)) for _ in range(RUNS)]
        await asyncio.gather(*runs)
    spent = (time.process_time() - cpu, time.monotonic() - started)
    used = [int(now - was) for now, was in zip(sql(dsn, USED)[0], before, strict=True)]
    return [total / RUNS for total in (len(sent), *used, *spent)]


async def main(dsn):
    async with PostgresCheckpointer(dsn, lease=600) as store:  # So that no renewal is counted.
        await store.release(await store.claim("makes the tables"))
        await store.heads(())
        bare, long = await cost_of_a_run(dsn, store, 0), await cost_of_a_run(dsn, store, TURNS)
    turn = [(more - less) / TURNS for more, less in zip(long, bare, strict=True)]
    for name, (statements, log, disk, cpu, _) in (
        ("a run that only answers", bare),
        ("a turn", turn),
    ):
        print(
            f"{name}: {statements:.1f} commits, {log / 1000:.1f} kB of log, "
            f"{disk / 1000:.1f} kB on disk, {1000 * cpu:.1f} ms of this process's CPU"
        )
    print(
        f"{RUNS} runs at once: {long[0] / long[-1]:.0f} commits/s "
        f"(load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)"
    )


if __name__ == "__main__":
    with Postgres(fsync=True) as postgres:
        asyncio.run(main(postgres.dsn()))
