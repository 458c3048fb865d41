"""The whole command line on PostgreSQL. Nothing that it prints may hold the password."""

import asyncio
import sys

import pytest

from synaptum import Agent, Session, Suspended
from synaptum.policies import require_approval
from synaptum.testing import FakeGateway, calls
from tests.cli.conftest import cli  # noqa: F401 (a fixture)
from tests.services.servers import PASSWORD, free_port, sql
from tests.support import Bank


@pytest.fixture
def command(cli, dsn, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    async def invoke(*arguments, store=dsn, **options):
        outcome = await cli(*arguments, "--store", store, **options)
        assert PASSWORD not in outcome.out + outcome.err
        return outcome

    return invoke


async def test_every_command(command, store, tmp_path):
    agent = Agent("a", tools=[Bank(("after", OSError())).pay], policy=require_approval())

    async def stop_at_a_question(run_id):
        session = Session(run_id, FakeGateway(calls("pay", euros=5), "done"), store)
        with pytest.raises(Suspended):
            await agent.run("Pay.", session=session)

    async def says(words, line, **options):
        outcome = await command(*line.split(), **options)
        assert (outcome.code, outcome.err) == (0, "") and words in outcome.out
        return outcome.out

    await asyncio.gather(stop_at_a_question("r"), stop_at_a_question("s"))
    await says(f"--store {store.location}", "pending")
    await says("Denied by finance", "deny s 000001-tool --reason no --by finance")
    await says("Approved by finance", "approve r 000001-tool --by finance")
    await stop_at_a_question("r")
    await says("uncertain", "runs")
    await says("Settled", "settle r 000001-tool --happened paid --by finance")
    await says("calls pay", "show r")
    await says("100", "economy r")
    await says("Forked", "fork r f --before 000001-tool")
    await says("Cancelled s", "cancel s --by finance")
    exported, file = await says("run_started", "export r"), tmp_path / "runs.db"
    await says("Imported r", "import -", stdin=exported.encode(), store=file)
    assert await says("run_started", "export r", store=file) == exported
    await says("Deleted r", "delete r --yes")
    assert "There is no run 'r' in postgresql://app@" in (await command("show", "r")).error()
    await says("Imported r", "import -", stdin=exported.encode())


async def test_a_database_with_no_store_is_left_so(command, dsn):
    for line in (["runs"], ["show", "r"], ["cancel", "r"], ["submit", "a", "--id", "r"]):
        assert "has no Synaptum store" in (await command(*line)).error()
    assert not sql(dsn, "SELECT FROM pg_namespace WHERE nspname = 'synaptum'")


async def test_a_server_that_is_down_is_named(command):
    address = f"127.0.0.1:{free_port()}"
    outcome = await command("runs", store=f"postgresql://app:{PASSWORD}@{address}/db")
    assert address in outcome.error() and "the server is up" in outcome.err


async def test_submit_warns_of_an_agent_that_no_worker_has(command, temporal):
    outcome = await command("submit", "mistyped", "Go.", "--id", "lonely")
    assert (outcome.code, outcome.out) == (0, "lonely\n")
    assert "No worker has an agent named 'mistyped'" in outcome.err
