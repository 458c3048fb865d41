"""Cancelled callers, locked and read-only files, and what is left on the disk."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from synaptum import JournalError, SqliteCheckpointer, Status
from synaptum.stores import Batch, Entry
from synaptum.testing.contract.bench import batch
from tests.support import HANG, until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@contextmanager
def holding(path, begin="BEGIN IMMEDIATE"):
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as db:
        db.execute(begin)
        db.execute("SELECT count(*) FROM sqlite_master").fetchone()
        yield db


async def write(store, run_id, text="", status=Status.FINISHED):
    claim = await store.claim(run_id)
    await store.append(claim, Batch(0, [Entry(0, text.encode(), 0)], status))
    return claim


async def is_free(store):
    (head,) = await store.heads(list(Status))
    return not head.owned and not (await store.read("r")).owned


@pytest.mark.parametrize("how", ["release", "cancelled release", "remove"])
async def test_a_claim_that_could_not_be_given_up_ends_for_everyone(path, how):
    async with SqliteCheckpointer(path, patience=0.02) as store, SqliteCheckpointer(path) as other:
        claim = await write(store, "r", status=Status.RUNNING)
        with holding(path):
            giving_up = asyncio.ensure_future(getattr(store, how.split()[-1])(claim))
            await asyncio.sleep(0)
            if how == "cancelled release":
                giving_up.cancel()
            with pytest.raises((JournalError, asyncio.CancelledError)):
                await giving_up
            await until(lambda: is_free(store))
        await until(lambda: is_free(other))


def test_a_cancelled_claim_is_given_back_even_if_its_loop_has_ended(path):
    store, other = SqliteCheckpointer(path), SqliteCheckpointer(path)
    first = asyncio.run(write(store, "r", status=Status.WAITING))

    async def give_up():
        claiming = asyncio.ensure_future(store.claim("r"))
        await asyncio.sleep(0)
        claiming.cancel()

    with holding(path):
        asyncio.run(give_up())
    asyncio.run(store.post("r", "after the claim", b"1"))
    asyncio.run(until(lambda: is_free(other)))
    assert asyncio.run(other.claim("r")).epoch == first.epoch + 2


async def test_a_new_store_waits_for_another_that_is_making_it(path):
    # SQLite does not wait for this lock by itself when it changes the journal mode.
    with holding(path) as maker:
        threading.Timer(0.2, maker.rollback).start()
        async with SqliteCheckpointer(path) as store:
            assert (await store.claim("r")).length == 0


async def test_a_store_that_is_half_made_reads_as_empty(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    with holding(path):
        async with SqliteCheckpointer(path, patience=0) as store:
            assert await store.heads(list(Status)) == []


READS_AS_A_GUEST = """
import asyncio, concurrent.futures.thread, os, sys
from synaptum import JournalError, SqliteCheckpointer, Status
if os.geteuid() == 0:
    os.setuid(65534)

async def main(store):
    for _ in sys.stdin:
        ids = [head.run_id for head in await store.heads(list(Status))]
        print(*[(await store.read(id)).entries[0].body.decode() for id in ids], flush=True)
    try:
        await store.claim("another")
    except JournalError as error:
        print(error)

asyncio.run(main(SqliteCheckpointer(sys.argv[1])))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It needs POSIX permissions.")
@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
async def test_a_read_only_store_is_read_and_left_as_it_was(folder_mode):
    with tempfile.TemporaryDirectory(suffix=" #1?") as folder:  # Others cannot enter tmp_path.
        path = Path(folder, "runs.db")

        async def add(text):
            os.chmod(folder, 0o755)
            with suppress(FileNotFoundError):
                path.chmod(0o644)
            async with SqliteCheckpointer(path) as store:
                await write(store, text, text)
            path.chmod(0o444)
            os.chmod(folder, folder_mode)

        command = [sys.executable, "-c", READS_AS_A_GUEST, path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as guest:
            for text, expected in [("one", "one\n"), ("two", "one two\n")]:
                await add(text)
                print(file=guest.stdin, flush=True)
                assert guest.stdout.readline() == expected
            assert "is read-only" in guest.communicate(timeout=HANG)[0]
        assert sorted(os.listdir(folder)) == ["runs.db", "runs.db-owners"]


def is_on_disk(path, text):
    """From another process, since closing the files in this one would drop SQLite's locks."""
    return subprocess.run(["grep", "-rqF", text, path.parent]).returncode == 0


@pytest.mark.parametrize("size", [1, 20_000])
async def test_deleted_text_leaves_every_file_while_the_store_is_open(path, size):
    async with SqliteCheckpointer(path) as store, SqliteCheckpointer(path) as other:
        await write(store, "gone", "passport " * size, Status.WAITING)
        await other.post("gone", "k", b"passport")
        await write(other, "kept", "hello")
        await store.remove(await store.claim("gone"))
        assert (is_on_disk(path, "passport"), is_on_disk(path, "hello")) == (False, True)


async def test_deleted_text_that_a_reader_still_sees_leaves_when_it_is_done(path):
    async with SqliteCheckpointer(path, patience=0.02) as store:
        await write(store, "gone", "passport")
        with holding(path, "BEGIN"):
            await store.remove(await store.claim("gone"))
            assert is_on_disk(path, "passport")
        await until(lambda: not is_on_disk(path, "passport"))


async def test_the_log_stays_short_and_is_copied_only_while_nobody_can_write(path, monkeypatch):
    connect, could_write = sqlite3.connect, []

    def try_writing(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(path, timeout=0)) as rival:
                try:
                    could_write.append(bool(rival.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_write.append(False)

    def traced(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_trace_callback(try_writing)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    async with SqliteCheckpointer(path) as store:
        claim = await store.claim("r")
        for position in range(100):
            await store.append(claim, Batch(position, [Entry(position, b"x" * 200_000, 0)]))
            assert path.with_name("runs.db-wal").stat().st_size < 8_000_000
        await store.append(claim, batch(100, 1))
        await store.remove(claim)
        automatic = "PRAGMA wal_autocheckpoint"
        assert await store._writer.submit(lambda db: db.execute(automatic).fetchone()) == (0,)
    assert set(could_write) == {False}
