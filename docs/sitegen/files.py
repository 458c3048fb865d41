"""The site that is being built, as files."""

from __future__ import annotations

import logging

from mkdocs.config.defaults import MkDocsConfig
from mkdocs_gen_files.editor import FilesEditor

log = logging.getLogger("mkdocs.plugins.sitegen")


def config() -> MkDocsConfig:
    return FilesEditor.current().config


def read(name: str) -> str:
    with FilesEditor.current().open(name, "r") as file:
        return str(file.read())


def write(name: str, content: str | bytes) -> None:
    with FilesEditor.current().open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
