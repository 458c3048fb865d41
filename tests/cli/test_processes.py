"""What only a real process shows: pipes, signals, encodings and terminals."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from synaptum import control
from tests.reports.scenes import long_run, payment
from tests.support import Bank

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or terminals")


@contextmanager
def started(*arguments, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, **settings):
    command = [sys.executable, "-m", "synaptum", *arguments]
    env = os.environ | {"PYTHONUNBUFFERED": ""} | settings  # Buffered, as a user's output is.
    streams = {"stdin": stdin, "stdout": stdout, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def on_a_terminal(*arguments, typed=b""):
    ours, theirs = os.openpty()
    with started(*arguments, stdin=theirs, stdout=theirs, COLUMNS="40", TERM="xterm"):
        os.close(theirs)
        os.write(ours, typed)
        shown = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    return re.sub(r"\x1b\[[\d;]*m|\r", "", shown.decode())


async def test_follow_outlasts_an_approval_and_ends_with_the_run(db):
    bank = Bank()
    await payment(db, bank)
    with started("show", "invoice-7", "--follow", "--json") as process:
        before = [json.loads(process.stdout.readline()) for _ in range(4)]
        assert [each["type"] for each in before] == ["task", "model", "approval", "run"]
        await control.approve(db, "invoice-7", "000001-tool", by="finance")
        await payment(db, bank)
        after = [json.loads(line) for line in await asyncio.to_thread(process.stdout.readlines)]
        assert process.wait() == 0
    completed = [each["type"] for each in after if each.get("phase") == "completed"]
    assert completed == ["approval", "tool", "model", "final"]
    assert after[-1]["status"] == "finished"


@posix
async def test_ctrl_c_is_quiet(db):
    await payment(db, Bank())
    with started("show", "invoice-7", "--follow") as process:
        assert process.stdout.readline().startswith(b"Run invoice-7")
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


@pytest.mark.parametrize("command", ["show", "export"])
async def test_a_closed_pipe_is_quiet(db, command):
    await long_run(3, db)
    reader, writer = os.pipe()
    os.close(reader)
    with started(command, "long", stdout=writer) as process:
        os.close(writer)
        assert (process.communicate()[1], process.returncode) == (b"", 1)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
async def test_a_full_disk_is_one_message(db):
    await payment(db, Bank())
    with open("/dev/full", "wb") as full, started("export", "invoice-7", stdout=full) as process:
        (message,) = process.communicate()[1].splitlines()
    assert (b"No space left" in message, process.returncode) == (True, 1)


async def test_a_console_that_is_not_utf8_loses_nothing(db):
    await payment(db, Bank(), to="Cádiz 東")
    with started("pending", PYTHONIOENCODING="cp1252") as process:
        assert b"C\xe1diz \\u6771" in process.communicate()[0]


@posix
async def test_a_narrow_terminal_folds_an_approval_and_cuts_none_of_it(db):
    payee = "".join(f"{n}," for n in range(200))
    await payment(db, Bank(), to=payee)
    quoted = [line for line in on_a_terminal("pending").splitlines() if line.startswith("  | ")]
    assert max(map(len, quoted)) == 40
    assert payee in "".join(line[4:] for line in quoted)


@posix
async def test_on_a_terminal_a_page_goes_to_a_new_private_file(db):
    await payment(db, Bank(), run_id="../up")
    Path("_up.html").write_text("mine")
    assert on_a_terminal("show", "../up", "--html") == "Wrote _up-2.html\n"
    assert Path("_up.html").read_text() == "mine"
    assert Path("_up-2.html").read_text().startswith("<!doctype html>")
    assert Path("_up-2.html").stat().st_mode & 0o077 == 0


@posix
@pytest.mark.parametrize(("typed", "left"), [(b"\n", 1), (b"y\n", 0)])
async def test_delete_asks(db, typed, left):
    await payment(db, Bank())
    on_a_terminal("delete", "invoice-7", typed=typed)
    assert len(await control.runs(db)) == left


def test_the_library_does_not_load_the_command_line():
    program = "import sys, synaptum.control, synaptum.reports.html; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"typer", "rich", "synaptum.cli"} & set(loaded)
