"""What the browser tests share, besides fixtures."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pytest

PROJECT = Path(__file__).parents[2]
FIRST = "examples/agents/01_one_agent_one_tool"
BOTH_BROWSERS = pytest.mark.parametrize("engine", ["chromium", "firefox"])


@dataclass(frozen=True)
class Site:
    folder: Path
    url: str

    def file_at(self, url):
        path = unquote(url).removeprefix(unquote(self.url))
        return self.folder / (path + "index.html" if url.endswith("/") else path)
