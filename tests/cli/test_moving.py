from pathlib import Path

from synaptum import control
from tests.reports.scenes import hostile, payment
from tests.support import Bank


async def test_a_run_moves_to_a_new_store_unchanged(cli, db):
    run_id = (await hostile(db)).run_id
    Path("run.jsonl").write_bytes((await cli("export", run_id)).out.encode())
    assert (await cli("import", "run.jsonl", "--store", "other/new.db")).code == 0
    here = (await cli("show", run_id, "--json")).json()
    assert (await cli("show", run_id, "--json", "--store", "other/new.db")).json() == here


async def test_import_replaces_nothing(cli, db):
    await payment(db, Bank())
    data = await control.export_run(db, "invoice-7")
    assert "already has a run" in (await cli("import", "-", stdin=data)).error()
    assert (await cli("import", "-", "--as", "copy", stdin=data)).code == 0
    assert [run.run_id for run in await control.runs(db)] == ["invoice-7", "copy"]


async def test_a_bad_import_makes_no_store(cli, db):
    assert "missing.jsonl" in (await cli("import", "missing.jsonl")).error()
    assert "not an exported run" in (await cli("import", "-", stdin=b"{}")).error()
    assert list(Path().iterdir()) == []


async def test_fork(cli, db):
    await payment(db, Bank(), gated=False)
    assert (await cli("fork", "invoice-7", "again", "--before", "000002-model")).code == 0
    assert [step.step_id for step in (await db.load("again")).steps][-1] == "000001-tool"
    assert "fork of invoice-7" in (await cli("show", "again")).out


async def test_delete_needs_a_yes(cli, db):
    await payment(db, Bank())
    assert "--yes" in (await cli("delete", "invoice-7", stdin=b"y\n")).error()
    assert len(await control.runs(db)) == 1
    assert (await cli("delete", "invoice-7", "--yes")).code == 0
    assert await control.runs(db) == []
