"""The programs and commands of docs/guides/scaling.md, as a reader would run them."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from synaptum import Agent, Session, SqliteCheckpointer, control
from synaptum.testing import FakeGateway
from tests.guides.blocks import blocks
from tests.support import until

GUIDE = Path(__file__).parents[2] / "docs/guides/scaling.md"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


@pytest.fixture(autouse=True)
def folder(dsn, temporal, tmp_path, monkeypatch):
    for block in blocks(GUIDE):
        if block.title:
            (tmp_path / block.title).write_text(block.source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYNAPTUM_STORE", dsn)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def command(start):
    """The guide's line that starts so."""
    (line,) = re.findall(f"(?m)^{start}.*", GUIDE.read_text())
    return line


async def run(line):
    done = await asyncio.to_thread(subprocess.run, line, shell=True, timeout=120, **PIPES)
    assert done.returncode == 0, done.stdout
    return done.stdout


@contextmanager
def started(line):
    with subprocess.Popen(f"exec {line}", shell=True, **PIPES) as process:
        try:
            yield process
        finally:
            process.kill()


async def test_the_store_alone(store):
    async with SqliteCheckpointer("runs.db") as file:
        await Agent("a").run("Pay.", session=Session("invoice-5", FakeGateway("paid"), file))
        waiting, _ = await asyncio.gather(run("python one_run.py"), run(command("synaptum export")))
        assert await control.export_run(store, "invoice-5") == await control.export_run(
            file, "invoice-5"
        )
    assert "waiting for approval" in waiting


async def test_workers_from_the_command_line(store):
    with started(command("synaptum worker")) as worker:
        assert "invoice-7\n" in await run(command("synaptum submit"))
        with started(command("synaptum show")) as following:
            await until(lambda: control.pending(store))
            await run(command("synaptum approve"))
            shown, _ = await asyncio.to_thread(following.communicate, timeout=120)
        worker.send_signal(signal.SIGINT)
        assert await asyncio.to_thread(worker.wait, 120) == 0
    assert "paid 120 EUR from operations" in shown


async def test_a_fleet_from_python():
    assert (await run("python service.py")).splitlines()[1:] == ["The invoice is paid."]
