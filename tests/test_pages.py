"""Each example still gives the page in its snapshot. `nox -s snapshots` accepts a change."""

from pathlib import Path

from synaptum.literate.drift import drift_tests

TestPages = drift_tests(Path(__file__).parents[1] / "examples")
