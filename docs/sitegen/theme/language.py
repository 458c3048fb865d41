"""A MkDocs hook. A page with `lang: es` gets Spanish menus and buttons around it.

The theme has one language for a whole site, but reads it again for each page.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.nav import Link, Navigation
from mkdocs.structure.pages import Page
from mkdocs.utils.templates import TemplateContext

_TABS = {
    "Home": "Portada",
    "Start": "Primeros pasos",
    "Examples": "Ejemplos",
    "Guides": "Guías",
    "Reference": "Referencia",
}
_ATTRIBUTES = {
    "Permanent link": "Enlace permanente",
    "Switch to the dark theme": "Cambiar al tema oscuro",
    "Switch to the light theme": "Cambiar al tema claro",
}


def on_page_context(
    context: TemplateContext, page: Page, config: MkDocsConfig, nav: Navigation
) -> TemplateContext:
    config.theme["language"] = page.meta.get("lang", "en")
    if page.meta.get("lang") == "es":
        context["nav"] = Navigation(list(_in_spanish(nav)), nav.pages)
        if page.previous_page and page.previous_page.meta.get("lang") != "es":
            page.previous_page = None
    return context


def on_post_page(output: str, page: Page, config: MkDocsConfig) -> str:
    if page.meta.get("lang") == "es":
        for english, spanish in _ATTRIBUTES.items():
            output = output.replace(f'="{english}"', f'="{spanish}"')
    # The theme leaves its search dialog without the name that a screen reader needs.
    name = "Buscar" if page.meta.get("lang") == "es" else "Search"
    return output.replace(
        '"search" role="dialog"', f'"search" role="dialog" aria-label="{name}"', 1
    )


def _in_spanish(tabs: Iterable[Any]) -> Iterable[Any]:
    """Each tab in English becomes one link, which says so."""
    for tab in tabs:
        first = tab
        while first.children:
            first = first.children[0]
        yield tab if tab.active else Link(f"{_TABS[tab.title]} (en inglés)", first.url or ".")
