"""The paths that belong to one machine or one run, and what a page shows in their place."""

from __future__ import annotations

import json
import os
import re
import site
import sys
import sysconfig
import tempfile
from pathlib import Path
from urllib.parse import quote

Places = tuple[tuple[str, str], ...]

_TOP_OF_A_PROJECT = ("pyproject.toml", "mkdocs.yml", ".git")


def of_run(examples: Path, scratch: Path) -> Places:
    own = {scratch / "work": ".", scratch / "home": "~", scratch / "tmp": "/tmp"}
    return (*of_machine(examples), *((str(path), short) for path, short in own.items()))


def of_machine(examples: Path) -> Places:
    """A library is in `site-packages` wherever it is installed from, unless it is the project's."""
    tops = (up for up in examples.parents if any((up / n).exists() for n in _TOP_OF_A_PROJECT))
    project = next(tops, examples.parent)
    elsewhere = [
        entry
        for entry in map(Path, sys.path)
        if entry.is_absolute()
        and entry != Path(sysconfig.get_path("scripts"))  # It is there when pytest is the program.
        and not (entry.is_relative_to(project) or project.is_relative_to(entry))
    ]
    libraries = [*map(str, elsewhere), *site.getsitepackages(), site.getusersitepackages()]
    places = dict.fromkeys(libraries, "site-packages")
    places |= {sysconfig.get_path("stdlib"): "stdlib", sys.executable: "python"}
    if project not in (project.parent, Path(tempfile.gettempdir())):
        places |= {f"{project}{os.sep}": "", str(project): "."}
    places[str(examples)] = examples.name
    # In a browser, Python has no folder for a user's packages.
    return tuple((path, short) for path, short in places.items() if path)


def shorten(text: str, places: Places) -> str:
    """Also finds a path as a URL, `repr` or JSON would write it, but never as part of a name."""
    shorts = {
        written: short
        for path, short in places
        for written in (quote(os.fsencode(path)), json.dumps(path)[1:-1], repr(path)[1:-1], path)
        if written in text
    }
    if not shorts:
        return text
    paths = "|".join(
        re.escape(path) + ("" if path.endswith(os.sep) else r"(?![\w-])")
        for path in sorted(shorts, key=len, reverse=True)
    )
    return re.sub(rf"(?:(?<![\w.])|(?<=\\[nt]))(?:{paths})", lambda found: shorts[found[0]], text)
