"""A DBOS workflow with one step for each page. Like ours, its file has a log, synced in full."""

import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager

from dbos import DBOS, DBOSConfig, SetWorkflowID

from tests.benchmarks.workload import check, read_all

FULL = 2


@contextmanager
def configured(file):
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        # DBOS keeps SQLite's default.
        check(db.execute("PRAGMA synchronous").fetchone()[0], FULL, "The sync setting")
    config = DBOSConfig(name="reader", system_database_url=f"sqlite:///{file}")
    config.update(application_version="0", log_level="ERROR")
    config.update(enable_otlp=False, run_admin_server=False)
    DBOS(config=config)
    yield
    DBOS.destroy()


@asynccontextmanager
async def start(work):
    with configured(work.file):
        read_page = DBOS.step()(work.tool())

        @DBOS.workflow()
        async def reader(task):
            return await read_all(task, read_page)

        async def run(run_id, task):
            with SetWorkflowID(run_id):
                return await reader(task)

        DBOS.launch()
        yield run
