"""The index page and the navigation. All of it is pure."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any
from urllib.parse import quote

from synaptum.literate.catalogue import Catalogue, Folder
from synaptum.literate.page import document, page_of
from synaptum.literate.parse import Example
from synaptum.literate.text import inline

INDEX = "index.md"


def index(catalogue: Catalogue, examples: Mapping[str, Example | None]) -> str:
    """An example that could not be read is None, and is listed by its file name."""
    blocks = [f"# {inline(catalogue.settings.title)}", catalogue.settings.introduction.strip()]
    for folder, keys in _by_folder(catalogue, examples):
        blocks += [
            folder.title and f"## {inline(folder.title)}",
            folder.introduction.strip(),
            '<div class="example-list"></div>',  # Lets a stylesheet find the list that follows.
            "\n".join(_entry(key, examples[key]) for key in keys),
        ]
    return document(blocks)


def navigation(catalogue: Catalogue, keys: Iterable[str], nav: list[Any]) -> list[Any]:
    """Put the pages where a MkDocs `nav` names their folder, or else at its end."""
    entries: list[Any] = [catalogue.shown(INDEX)]
    for folder, members in _by_folder(catalogue, keys):
        pages = [catalogue.shown(page_of(key)) for key in members]
        entries += [{html.escape(folder.title): pages}] if folder.title else pages
    title = html.escape(catalogue.settings.title)

    def fill(item: Any, titled: bool = False) -> Any:
        if isinstance(item, dict):
            return {name: fill(value, titled=True) for name, value in item.items()}
        if isinstance(item, list):
            return [fill(value) for value in item]
        if item in (catalogue.root.name, catalogue.shown("")):
            return entries if titled else {title: entries}
        return item

    filled: list[Any] = fill(nav)
    return filled if filled != nav else [*nav, {title: entries}]


def _by_folder(catalogue: Catalogue, keys: Iterable[str]) -> Iterator[tuple[Folder, list[str]]]:
    for _, group in groupby(keys, lambda key: key.rpartition("/")[0]):
        members = list(group)
        yield catalogue.folder(members[0]), members


def _entry(key: str, example: Example | None) -> str:
    link = f"- [{inline(example.title if example else key)}]({quote(page_of(key))})"
    return f"{link}<br>{example.summary}" if example and example.summary else link
