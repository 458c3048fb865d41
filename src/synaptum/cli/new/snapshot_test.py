"""The agent still does what snapshot.txt holds: what it prints, and each call and its result.

To accept a change, run this file as a script: `python tests/test_agent.py`.
"""

import sys
from pathlib import Path

from synaptum.literate import ExampleError, run_program

AGENT = Path(__file__).resolve().parents[1] / "agent.py"
SNAPSHOT = Path(__file__).with_name("snapshot.txt")


def test_the_agent_does_what_its_snapshot_holds() -> None:
    assert run_program(AGENT) == SNAPSHOT.read_text(encoding="utf-8")


if __name__ == "__main__":
    try:
        SNAPSHOT.write_text(run_program(AGENT), encoding="utf-8")
    except ExampleError as error:
        sys.exit(f"The snapshot was not written. {error}")
