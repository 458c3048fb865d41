"""The home page's program is run, and what it prints takes the place of a marker."""

from __future__ import annotations

import re
from pathlib import Path

from mkdocs.exceptions import PluginError

from sitegen.files import Site
from synaptum.literate import ExampleError
from synaptum.literate.cache import Cache
from synaptum.literate.catalogue import Catalogue
from synaptum.literate.run import run
from synaptum.literate.text import fenced

PAGE = "index.md"
MARKER = "<!-- what the program prints -->"
_KEY = "first_block.py"


def write(site: Site, cache: Path) -> None:
    page = site.read(PAGE)
    program = re.search(r"^```python\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    if not program or MARKER not in page:
        raise PluginError(f"{PAGE} needs a Python block, and the line {MARKER} for its output.")
    try:
        output = _output(program[1], cache)
    except ExampleError as error:
        raise PluginError(f"The first Python block of {PAGE} failed: {error}") from None
    site.write(PAGE, page.replace(MARKER, fenced(output, "text")))


def _output(program: str, cache: Path) -> str:
    file = cache / "program" / _KEY
    if not file.exists() or file.read_text(encoding="utf-8") != program:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(program, encoding="utf-8")
    catalogue = Catalogue.at(file.parent)
    remembered = Cache(cache, catalogue, observers=())
    if not (result := remembered.get(_KEY)):
        remembered.put(_KEY, result := run(catalogue, _KEY))
    return result.output
