"""Make the pages that nobody writes by hand.

The gen-files plugin runs this on every build. As a command, `python docs/generate.py FOLDER`, it
writes the whole site there as Markdown, with a mkdocs.yml that has nothing left to generate.
"""

from __future__ import annotations

import argparse
import json
import logging
import shutil
import sys
from pathlib import Path

from mkdocs.config import load_config
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs_gen_files.editor import FilesEditor

PROJECT = Path(__file__).resolve().parents[1]
if str(PROJECT / "docs") not in sys.path:  # `mkdocs serve` runs this many times in one process.
    sys.path.append(str(PROJECT / "docs"))

from sitegen.build import generate  # noqa: E402
from sitegen.files import Site, log  # noqa: E402
from synaptum.literate import ExampleError  # noqa: E402
from synaptum.literate.site import is_serving  # noqa: E402

_PLUGIN = "  - gen-files:\n      scripts: [docs/generate.py]\n"


def _add_to_the_build() -> None:
    editor = FilesEditor.current()
    site = _generated(editor.config)
    for name, content in site.files.items():
        with editor.open(name, "wb") as file:
            file.write(content)
    editor.config.update(_settings(site, editor.config))


def _generated(config: MkDocsConfig) -> Site:
    about = config.site_name, config.site_description or "", config.site_url or ""
    site = Site(PROJECT, *about, nav=list(config.nav or ()))
    try:
        generate(site)
    except ExampleError as error:
        raise PluginError(str(error)) from None
    if site.failures and not is_serving():
        raise PluginError(site.failures)
    if site.failures:  # The preview goes on, and their pages show what went wrong.
        log.error(site.failures)
    return site


def _settings(site: Site, config: MkDocsConfig) -> dict[str, object]:
    return {
        "nav": site.nav,
        "extra_css": [*site.styles, *config.extra_css],  # The project's own styles win.
        "extra_javascript": [*map(str, config.extra_javascript), *site.scripts],
    }


def _write(folder: Path) -> None:
    config = load_config(str(PROJECT / "mkdocs.yml"))
    site = _generated(config)
    for name in ("docs", "src"):  # The reference is rendered from the source.
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PROJECT / name, folder / name, ignore=unwanted)
    for name, content in site.files.items():
        (folder / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "docs" / name).write_bytes(content)
    ours = (PROJECT / "mkdocs.yml").read_text(encoding="utf-8")
    (folder / "base.yml").write_text(ours.replace(_PLUGIN, ""), encoding="utf-8")
    settings = {"INHERIT": "base.yml", "watch": [], **_settings(site, config)}
    (folder / "mkdocs.yml").write_text(json.dumps(settings, indent=2))  # JSON is YAML too.


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    folder = parser.parse_args().folder.resolve()
    if folder.exists() or any(folder.is_relative_to(PROJECT / n) for n in ("docs", "src")):
        return f"Name a folder that does not exist yet, outside docs/ and src/, not {folder}."
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        _write(folder)
    except PluginError as error:
        return str(error)
    return None


if __name__ == "__main__":
    sys.exit(main())
_add_to_the_build()
