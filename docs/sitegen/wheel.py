"""Synaptum's wheel. Readers install it from the site's root, and the Run button loads it."""

from __future__ import annotations

from pathlib import Path

from sitegen import files
from sitegen.cache import cached, digest, tree


def publish(project: Path, cache: Path) -> Path:
    sources = [project / "pyproject.toml", project / "README.md"]
    sources += [*tree(project / "src"), *tree(project / "examples")]
    (wheel,) = tree(cached(cache / "ours", digest(sources), lambda to: _build(project, to)))
    files.write(wheel.name, wheel.read_bytes())
    return wheel


def _build(project: Path, target: Path) -> None:
    from hatchling.builders.wheel import WheelBuilder  # Slow to import, and seldom needed.

    list(WheelBuilder(str(project)).build(directory=str(target), versions=["standard"]))
