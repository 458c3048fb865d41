"""Synaptum's wheel. Readers install it from the site's root, and the Run button loads it."""

from __future__ import annotations

from pathlib import Path

from sitegen.cache import cached, digest, tree
from sitegen.files import Site


def publish(site: Site, cache: Path) -> Path:
    project = site.project
    sources = [project / "pyproject.toml", project / "README.md"]
    sources += [*tree(project / "src"), *tree(project / "examples")]
    (wheel,) = tree(cached(cache / "ours", digest(sources), lambda to: _build(project, to)))
    site.write(wheel.name, wheel.read_bytes())
    return wheel


def _build(project: Path, target: Path) -> None:
    from hatchling.builders.wheel import WheelBuilder  # Slow to import, and seldom needed.

    list(WheelBuilder(str(project)).build(directory=str(target), versions=["standard"]))
