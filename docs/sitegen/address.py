"""The site's own address, in the commands that fetch files from it.

A page writes `THIS_SITE/`. The build puts SITE_URL there if it has one, and in a browser
address.js puts the address that the page really came from.
"""

from __future__ import annotations

import json
from pathlib import Path
from urllib.parse import quote

from sitegen import files
from sitegen.words import WORDS
from synaptum.literate.labels import Language

MARK = "THIS_SITE/"
_SCRIPT = "assets/address.js"


def known() -> str:
    """The address with a last slash, safe in a shell's double quotes. Or "", if there is none."""
    return quote(files.config().site_url or "", safe="%/:[]")


def fill(text: str) -> str:
    return text.replace(MARK, known() or MARK)


def note(language: Language) -> str:
    """For a reader without JavaScript, who sees the mark if the build had no address."""
    return "" if known() else f"<noscript><p>{WORDS[language].this_site}</p></noscript>"


def write() -> None:
    """Fill in the pages that are written by hand, and add the script."""
    config = files.config()
    for file in Path(config.docs_dir).rglob("*.md"):
        name = file.relative_to(config.docs_dir).as_posix()
        if MARK in file.read_text(encoding="utf-8"):
            files.write(name, fill(_with_note(files.read(name))))
    script = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    files.write(_SCRIPT, script.replace("WRITTEN_BY_THE_BUILD", json.dumps(fill(MARK))))
    config.extra_javascript.append(_SCRIPT)


def _with_note(page: str) -> str:
    """The note goes under the heading of the first section that has the mark."""
    heading = page.rfind("\n#", 0, page.index(MARK))
    end = page.index("\n", heading + 1)
    return f"{page[:end]}\n\n{note('en')}\n{page[end:]}"
