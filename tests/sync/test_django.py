"""Django itself, in processes of its own, and behind gunicorn."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest

from synaptum import SqliteCheckpointer, Status
from tests.support import HANG, results, until

SHOP = "tests.sync.shop"
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture
def python(tmp_path, monkeypatch, pytestconfig):
    """Start `python -m ...` beside a migrated shop."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    monkeypatch.delenv("DJANGO_ALLOW_ASYNC_UNSAFE", raising=False)
    with ExitStack() as stack:

        def start(*arguments, **options):
            process = subprocess.Popen([sys.executable, "-m", *arguments], text=True, **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        assert start(SHOP, "migrate").wait(HANG) == 0
        yield start
        Path("hold").unlink(missing_ok=True)


def refunds():
    with closing(sqlite3.connect("shop.db")) as db:
        return db.execute("SELECT count(*) FROM shop_note WHERE text = 'tool'").fetchone()[0]


@pytest.mark.parametrize("how", ["under_run_sync", "under_a_runner"])
def test_the_orm_works_in_every_plain_function_and_nothing_grows(python, how):
    found = json.loads(python(SHOP, how, stdout=subprocess.PIPE).communicate(timeout=HANG)[0])
    notes = Counter(found["notes"])
    assert notes["tool"] == 40
    assert (
        min(notes[each] for each in ("policy", "predicate", "instructions", "make_session")) >= 40
    )
    first, second = found["counts"]
    assert first == second and first["connections"] <= 3


@posix
@pytest.mark.parametrize("worker", ["in the web processes", "apart"])
async def test_views_submit_follow_answer_and_approve_behind_a_server_that_forks(python, worker):
    with socket.create_server(("127.0.0.1", 0)) as port:
        options = ["--preload", "--workers=2", "--threads=2", f"--bind=fd://{port.fileno()}"]
        if worker != "apart":
            options.append(f"--config=python:{SHOP}")
        server = python("gunicorn", SHOP, "--no-control-socket", *options, pass_fds=[port.fileno()])
        address = "http://{}:{}".format(*port.getsockname())
    with httpx.Client(base_url=address, trust_env=False, timeout=HANG) as web:
        assert web.post("/submit?task=Refund").json() == {"id": "web"}
        if worker == "apart":
            python(SHOP, "work")
        for kind, view in (("wait", "answer"), ("approval", "approve")):
            asked = web.get("/state").json()
            assert asked["kind"] == kind
            web.post(f"/{view}", params={"step": asked["step"]}).raise_for_status()
        assert web.get("/stream").text == "It is refunded."
        assert web.get("/state").json() == {"answer": "It is refunded."}
    server.terminate()
    assert server.wait(HANG) == 0


@posix
@pytest.mark.parametrize("how", ["work", "exit_in_a_tool"])
async def test_a_process_that_ends_lets_a_writing_tool_finish(python, how):
    Path("hold").touch()
    process = python(SHOP, how)
    await until(Path("begun").exists)
    if how == "work":
        process.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    Path("hold").unlink()
    assert process.wait(HANG) == 0
    async with SqliteCheckpointer("runs.db") as store:
        run = await store.load("mine")
    assert run.status in (Status.RESUMABLE, Status.FINISHED)
    assert ([each.text for each in results(run.steps)], refunds()) == (["tool"], 1)


@posix
def test_a_fork_after_use_is_an_error_and_no_hang(python):
    process = python(SHOP, "fork_too_late", stderr=subprocess.PIPE)
    assert "post_worker_init" in process.communicate(timeout=HANG)[1]
    assert process.returncode == 1
