"""`synaptum serve`, as a process and in its refusals."""

import os
import signal
import socket
import subprocess
import sys

import httpx
import pytest

MODULE = """
import pathlib, time
from synaptum import Agent, Risk, Session, tool
from synaptum.testing import FakeGateway, calls

@tool(risk=Risk.DESTRUCTIVE)
def pay() -> str:
    pathlib.Path("started").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    return "paid"

desk, nobody = Agent("desk", tools=[pay]), []

def make_session(run_id, store):
    return Session(run_id, FakeGateway(calls("pay"), "Done."), store)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "served.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("served", None)


@pytest.mark.skipif(os.name == "nt", reason="It sends a signal.")
async def test_it_prints_a_link_and_lets_a_payment_finish_when_stopped(folder):
    from synaptum import SqliteCheckpointer
    from tests.support import results, until

    command = [sys.executable, "-m", "synaptum", "serve", "served:desk", "--store=s.db", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            link = next(line for line in server.stderr if line.startswith("Console:")).split()[1]
            url, token = link.split("#token=")
            assert url.startswith("http://127.0.0.1:")
            assert httpx.get(f"{url}api/runs", timeout=None).status_code == 401
            message = {"id": "m", "role": "user", "content": "Pay"}
            body = {"threadId": "t", "runId": "r", "messages": [message]}
            headers = {"authorization": f"Bearer {token}"}
            with httpx.stream(
                "POST", f"{url}agents/desk", json=body, headers=headers, timeout=None
            ):
                await until((folder / "started").exists)
                server.send_signal(signal.SIGTERM)
                assert server.stderr.readline().startswith("Stopping")
            (folder / "go").touch()
            assert (server.wait(), server.stderr.read()) == (0, "")
        finally:
            server.kill()
    async with SqliteCheckpointer(folder / "s.db") as store:
        assert [each.text for each in results((await store.load("t")).steps)] == ["paid"]


def test_what_cannot_be_served_is_explained(folder, cli, monkeypatch):
    def error(target, port=0):
        outcome = cli("serve", target, "--store", "s.db", "--port", str(port))
        assert outcome.code == 1
        return outcome.err

    assert "no module 'absent'" in error("absent:desk")
    assert "is empty" in error("served:nobody")
    assert "Agent or a list" in error("served:pay")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "is in use" in error("served:desk", busy.getsockname()[1])
    monkeypatch.setenv("SYNAPTUM_TOKEN", "short")
    assert "at least 16" in error("served:desk")
