"""What is generated for the site, held in memory until MkDocs or a folder receives it."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

log = logging.getLogger("mkdocs.plugins.sitegen")


@dataclass
class Site:
    """`url` ends in a slash, or is empty. `failures` reports the examples that did not run."""

    project: Path
    name: str
    description: str
    url: str
    nav: list[Any]
    files: dict[str, bytes] = field(default_factory=dict)
    styles: list[str] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    failures: str = ""

    @property
    def docs(self) -> Path:
        return self.project / "docs"

    def read(self, name: str) -> str:
        if name in self.files:
            return self.files[name].decode()
        return (self.docs / name).read_text(encoding="utf-8")

    def write(self, name: str, content: str | bytes) -> None:
        self.files[name] = content.encode() if isinstance(content, str) else content
