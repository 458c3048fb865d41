"""The site's part in Spanish: a landing page that lists its examples, and a tab of its own."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import quote

from sitegen.files import Site
from synaptum.literate.catalogue import Catalogue
from synaptum.literate.page import page_of
from synaptum.literate.text import inline
from synaptum.literate.writing import Published

PAGE = "es/index.md"
_MARKER = "<!-- the examples in Spanish -->"


def write(site: Site, catalogue: Catalogue, keys: Sequence[str], ran: Sequence[Published]) -> None:
    items = [
        f"- [{inline(each.example.title)}](../{quote(each.page)})<br>{each.example.summary}"
        for each in ran
        if each.example.key in keys
    ]
    site.write(PAGE, site.read(PAGE).replace(_MARKER, "\n".join(items)))
    site.nav.append({"Español": [PAGE, *(catalogue.shown(page_of(key)) for key in keys)]})
