"""Providers under the real engine and a SQLite journal."""

import asyncio
import logging
import os
import subprocess
import sys
import time
import traceback
from dataclasses import replace

import pytest

from synaptum import (
    Agent,
    Discard,
    FinalStep,
    Limits,
    LocalGateway,
    Phase,
    ProviderError,
    Session,
    SqliteCheckpointer,
    TextDelta,
    ToolStep,
    tool,
)
from synaptum.providers import transcripts
from tests.providers.axonium_gateway import CLIENT_ID, SECRET
from tests.providers.server import Server, body, stream
from tests.providers.wire import (
    DONE,
    PROVIDERS,
    connect,
    delta,
    finish,
    fragment,
    says,
    thinks_and_calls,
)


@tool(idempotent=True)
async def f(x: int, a: float = 0) -> str:
    """Do f."""
    return f"got {x}\ud83d"


AGENT = Agent("a", instructions="Be brief.", tools=[f], limits=Limits(max_retry_wait=0))


def session(provider, path, run_id="r", **options):
    return Session(run_id, LocalGateway(provider, **options), SqliteCheckpointer(path))


@pytest.mark.parametrize("protocol", PROVIDERS)
def test_a_resumed_run_sends_the_same_bytes(server, tmp_path, protocol):
    script = thinks_and_calls(protocol), thinks_and_calls(protocol), says(protocol)
    server.will(*script, *script)

    async def run(run_id, stop_at_a_tool):
        anew = session(connect(protocol, server), tmp_path / "runs.db", run_id)
        async with AGENT.run("Hi", session=anew) as steps:
            async for step in steps:
                is_new_result = step.phase is Phase.COMPLETED and not step.replayed
                if stop_at_a_tool and isinstance(step, ToolStep) and is_new_result:
                    break
        return step

    assert asyncio.run(run("whole", False)).output == "ok"
    ends = [asyncio.run(run("resumed", True)) for _ in range(3)]
    assert [type(end) for end in ends] == [ToolStep, ToolStep, FinalStep]
    bodies = [received.body for received in server.received]
    assert bodies[3:] == bodies[:3]
    assert bodies[-1].count(b"SIG-1") == 2
    assert "got 1\ufffd".encode() in bodies[-1]


async def test_a_run_encodes_each_message_once(server, tmp_path, monkeypatch):
    roles, add = [], transcripts.Transcript._add
    monkeypatch.setattr(
        transcripts.Transcript, "_add", lambda self, new: (roles.append(new.role), add(self, new))
    )
    server.will(*[thinks_and_calls("chat")] * 3, says("chat"))
    await AGENT.run("Hi", session=session(connect("chat", server), tmp_path / "runs.db"))
    assert roles == ["user", *["assistant", "tool"] * 3]


async def test_absent_and_repeated_ids_and_a_cut_call(server, tmp_path):
    turns = [
        ([fragment(0, "", "f", '{"x":1}'), fragment(1, None, "f", '{"x":2}')], "stop"),
        ([fragment(0, "f:0", "f", '{"x":3}')], "tool_calls"),
        ([fragment(0, "f:0", "f", '{"x":4}')], "tool_calls"),
        ([fragment(0, "f:0", "f", '{"x":5')], "tool_calls"),
        ([delta(content="ok")], "stop"),
    ]
    server.will(*(stream(*events, finish(reason), DONE) for events, reason in turns))
    await AGENT.stream("Hi", session=session(connect("chat", server), tmp_path / "runs.db"))
    messages = server.received[-1].json["messages"]
    ids = [call["id"] for each in messages for call in each.get("tool_calls", [])]
    answers = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    assert list(answers) == ids
    assert [text[:5] for text in answers.values()] == ["got 1", "got 2", "got 3", "got 4", "Error"]


async def test_a_broken_stream_is_discarded_and_another_protocol_takes_over(server, tmp_path):
    broken = stream(delta(content="Hel"), then="drop")
    server.will(thinks_and_calls("chat"), *[broken] * 4)
    with Server() as other:
        other.will(says("anthropic", "Hello"))
        spare = connect("anthropic", other, model="spare")
        both = session(connect("chat", server), tmp_path / "runs.db", fallback=spare)
        events = [event async for event in AGENT.stream("Hi", session=both)]
    shown = [getattr(e, "text", None) for e in events if isinstance(e, TextDelta | Discard)]
    assert shown == [*["Hel", None] * 4, "Hello"]
    assert other.received[0].json["model"] == "spare"
    assert b"SIG-1" not in other.received[0].body


async def test_a_key_that_the_server_quotes_is_kept_nowhere(server, tmp_path, caplog):
    key = "plain-looking-0123"
    caplog.set_level(logging.DEBUG)
    server.will(*(body({"error": f"Refused {key} today."}, status) for status in (500, 401)))
    keyed = session(connect("chat", server, api_key=key), tmp_path / "runs.db")
    steps = []
    with pytest.raises(ProviderError) as raised:
        async for step in AGENT.run("Hi", session=keyed):
            steps.append(step)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    journal = "".join(path.read_text("latin-1") for path in files)
    assert "Refused *** today." in journal
    told = "".join(traceback.format_exception(raised.value))
    assert key not in f"{journal} {told} {caplog.text} {steps!r} {keyed!r}"


KILLED = """
import sys
from synaptum import Agent, Session, SqliteCheckpointer
Agent("a").run_sync("Hi", session=Session("r", checkpointer=SqliteCheckpointer(sys.argv[1])))
"""


def test_axonium_bills_once_for_a_call_in_flight_at_a_crash(gateway, tmp_path):
    gateway.will(replace(says("chat", "paid for"), then="stall"))
    variables = {
        "AXONIUM_CLIENT_ID": CLIENT_ID,
        "AXONIUM_CLIENT_SECRET": SECRET,
        "AXONIUM_GATEWAY_BASE_URL": gateway.root,
        "SYNAPTUM_MODEL": "m",
    }
    command = [sys.executable, "-c", KILLED, tmp_path / "runs.db"]
    with subprocess.Popen(command, env=os.environ | variables) as worker:
        while not gateway.billed and worker.poll() is None:
            time.sleep(0.005)
        worker.kill()
    final = Agent("a").run_sync(session=session(gateway.provider(), tmp_path / "runs.db"))
    assert (final.output, len(gateway.calls), gateway.billed) == ("paid for", 2, 1)
