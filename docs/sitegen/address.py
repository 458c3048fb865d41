"""The site's own address, in the commands that fetch files from it.

A page writes `THIS_SITE/`. The build puts SITE_URL there if it has one, and in a browser
address.js puts the address that the page really came from.
"""

from __future__ import annotations

import json
from pathlib import Path
from urllib.parse import quote

from sitegen.files import Site
from sitegen.words import WORDS
from synaptum.literate.labels import Language

MARK = "THIS_SITE/"
_SCRIPT = "assets/address.js"


def known(site: Site) -> str:
    """The address with a last slash, safe in a shell's double quotes. Or "", if there is none."""
    return quote(site.url, safe="%/:[]")


def fill(site: Site, text: str) -> str:
    return text.replace(MARK, known(site) or MARK)


def note(site: Site, language: Language) -> str:
    """For a reader without JavaScript, who sees the mark if the build had no address."""
    return "" if known(site) else f"<noscript><p>{WORDS[language].this_site}</p></noscript>"


def write(site: Site) -> None:
    """Fill in the pages that are written by hand, and add the script."""
    for file in site.docs.rglob("*.md"):
        name = file.relative_to(site.docs).as_posix()
        if MARK in file.read_text(encoding="utf-8"):
            site.write(name, fill(site, _with_note(site, site.read(name))))
    script = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    site.write(_SCRIPT, script.replace("WRITTEN_BY_THE_BUILD", json.dumps(fill(site, MARK))))
    site.scripts.append(_SCRIPT)


def _with_note(site: Site, page: str) -> str:
    """The note goes under the heading of the first section that has the mark."""
    heading = page.rfind("\n#", 0, page.index(MARK))
    end = page.index("\n", heading + 1)
    language: Language = "es" if "\nlang: es\n" in page else "en"
    return f"{page[:end]}\n\n{note(site, language)}\n{page[end:]}"
