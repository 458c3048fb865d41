import shutil
import sqlite3
from contextlib import closing

import pytest

from synaptum import SqliteCheckpointer
from tests.stores.upgrading import EXTRA, RELEASED, check_the_upgrade


async def test_a_released_store_is_read_as_it_is_and_upgraded_by_the_first_write(tmp_path):
    path = shutil.copy(RELEASED, tmp_path)
    with closing(sqlite3.connect(path, isolation_level=None)) as older:
        add_run = "INSERT INTO runs (run_id, epoch, status, length) VALUES (?, 1, ?, 2)"
        for run_id, status, bodies, _ in EXTRA:
            run = older.execute(add_run, (run_id, status)).lastrowid
            older.executemany(f"INSERT INTO records VALUES ({run}, ?, 0, ?)", enumerate(bodies))
        await check_the_upgrade(
            lambda: SqliteCheckpointer(path),
            lambda: older.execute("PRAGMA user_version").fetchone()[0],
        )
        with pytest.raises(sqlite3.IntegrityError, match="a newer Synaptum"):
            older.execute(add_run, ("unindexed", "running"))
