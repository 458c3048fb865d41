"""Against the real model that the environment names: `nox -s live`.

A small model says anything, so these check structure (a call, its result, usage), never an answer.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from synaptum import (
    Agent,
    FinalStep,
    ModelStep,
    Phase,
    Sampling,
    TextDelta,
    ToolCallDelta,
    ToolStep,
    tool,
)
from synaptum.providers.environment import provider_from_environment

LOOP = Path(__file__).parents[2] / "examples" / "guarantees" / "01_the_loop.py"


@pytest.fixture(autouse=True)
def real_model():
    provider = provider_from_environment()
    if provider is None:
        pytest.fail(
            "These tests need a real model. Name one, as docs/guides/models.md says.",
            pytrace=False,
        )
    print(f"\n{provider}")


def test_the_loop_example_calls_its_tool_and_hits_the_cache():
    ran = subprocess.run(
        [sys.executable, LOOP],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"PYTHONUTF8": "1"},
        timeout=900,
    )
    print(ran.stdout, ran.stderr, sep="")
    assert ran.returncode == 0
    assert re.search(r"^tool +count_lines\(.*README\.md", ran.stdout, re.MULTILINE)
    assert "README.md has 7 lines" in ran.stdout
    turns = re.findall(
        r"^model +input=(\d+) output=(\d+) cache_read=(\w+)", ran.stdout, re.MULTILINE
    )
    assert len(turns) >= 2, "The server did not report its usage."
    assert all(int(read) > 0 and int(written) > 0 for read, written, _ in turns)
    last_read, _, cached = turns[-1]
    assert int(last_read) > int(turns[0][0])
    assert cached.isdigit() and 0 < int(cached) < int(last_read), (
        "The last turn had no cache hit. Hosted APIs cache no prompt as short as this one."
    )


@tool(idempotent=True)
async def count_lines(path: str) -> str:
    """Count the lines of a file."""
    return f"{path}: 237 lines"


@pytest.mark.parametrize("mode", ["run", "stream"])
async def test_an_agent_calls_a_tool_and_answers(mode):
    agent = Agent("reader", tools=[count_lines], sampling=Sampling(max_tokens=1000))
    events = [event async for event in getattr(agent, mode)("How many lines does README.md have?")]

    def completed(kind):
        return [e for e in events if isinstance(e, kind) and e.phase is Phase.COMPLETED]

    (final,), turns = completed(FinalStep), completed(ModelStep)
    print(f"{mode}: {final.output!r} {final.usage}")
    assert any("237 lines" in step.result.text for step in completed(ToolStep))
    assert final.output.strip()
    assert all(turn.usage.input > 0 and turn.usage.output > 0 for turn in turns)
    last_deltas = [e for e in events if isinstance(e, TextDelta) and e.step_id == turns[-1].step_id]
    streamed_text = "".join(delta.text for delta in last_deltas)
    assert streamed_text == (turns[-1].response.message.text if mode == "stream" else "")
    assert any(isinstance(event, ToolCallDelta) for event in events) == (mode == "stream")
