import asyncio
import io
import json
import sys
from typing import NamedTuple

import pytest

from synaptum import SqliteCheckpointer
from synaptum.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        assert (self.code, self.err) == (0, "")
        return json.loads(self.out)

    def error(self):
        assert (self.code, self.out) == (1, "")
        assert self.err.startswith("Error: ")
        return self.err


@pytest.fixture
async def db(tmp_path, monkeypatch):
    """A SQLite store that SYNAPTUM_STORE names. Its file appears with its first run."""
    monkeypatch.chdir(tmp_path)
    async with SqliteCheckpointer(tmp_path / "runs.db") as store:
        monkeypatch.setenv("SYNAPTUM_STORE", store.location)
        yield store


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command in this process. test_processes.py has what needs a process of its own."""
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it.

    def run():
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    async def invoke(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["synaptum", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return Outcome(await asyncio.to_thread(run), *capsys.readouterr())

    return invoke
