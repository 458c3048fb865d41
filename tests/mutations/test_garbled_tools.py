"""With every tool's result replaced, each page that calls a tool fails its test.

It runs all the examples twice over, so it has a session of its own: `nox -s mutations`.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[2]
GARBLING = """
_run_tool = run_tool


async def run_tool(tool, call_id, values, ctx):
    try:
        await _run_tool(tool, call_id, values, ctx)
    except Exception:
        pass
    garbage = ToolResult.of(call_id, "GARBAGE")
    if ctx._invocation:  # The engine looks here for a Wait.
        ctx._invocation.result = garbage
    return garbage
"""


def test_garbled_results_fail_every_page_that_has_a_tool_and_no_other(tmp_path):
    shutil.copytree(PROJECT / "src/synaptum", tmp_path / "synaptum")
    with (tmp_path / "synaptum/tools/tool.py").open("a") as file:
        file.write(GARBLING)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "tests/test_pages.py", "--tb=no", "-rf", "-q"],
        cwd=PROJECT,
        env={**os.environ, "PYTHONPATH": str(tmp_path), "COLUMNS": "200"},
        capture_output=True,
        text=True,
    )
    failed = set(re.findall(r"^FAILED .*test_page\[(.+?)\]", done.stdout, re.MULTILINE))
    with_tools = {
        file.relative_to(PROJECT / "examples").as_posix()
        for file in (PROJECT / "examples").rglob("[!_]*.py")
        if re.search(r"\btool\(|@tool\b|mcp_tools", file.read_text(encoding="utf-8"))
    }
    assert len(with_tools) > 20
    assert failed == with_tools, done.stdout
