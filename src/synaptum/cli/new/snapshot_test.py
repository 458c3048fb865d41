"""The agent still prints what snapshot.txt holds.

To accept a change, run this file as a script: `python tests/test_agent.py`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

AGENT = Path(__file__).resolve().parents[1] / "agent.py"
SNAPSHOT = Path(__file__).with_name("snapshot.txt")


def printed() -> str:
    """Run the agent in an empty folder, with its script in place of a real model."""
    settings = {k: v for k, v in os.environ.items() if not k.startswith(("SYNAPTUM_", "AXONIUM_"))}
    settings |= {"PYTHONIOENCODING": "utf-8", "PYTHONUTF8": "1", "PYTHONHASHSEED": "0"}
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.check_output(
            [sys.executable, "-u", AGENT],
            cwd=folder,
            env=settings,
            stdin=subprocess.DEVNULL,
            encoding="utf-8",
            timeout=120,
        )


def test_the_agent_prints_its_snapshot() -> None:
    assert printed() == SNAPSHOT.read_text(encoding="utf-8")


if __name__ == "__main__":
    try:
        SNAPSHOT.write_text(printed(), encoding="utf-8")
    except subprocess.SubprocessError:
        sys.exit("The agent failed or hung, so the snapshot was not written.")
