"""The Python blocks of a Markdown page. Given a page, this script runs those with no title."""

import ast
import asyncio
import inspect
import re
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple

FENCE = re.compile(
    r"^(?P<indent>[ >]*)(?P<fence>`{3,}|~{3,})(?P<info>[^`\n]*)\n(?P<body>.*?)"
    r"^(?P=indent)(?P=fence) *$",
    re.DOTALL | re.MULTILINE,
)


class Block(NamedTuple):
    page: Path
    line: int
    title: str | None
    source: str

    def compile(self) -> types.CodeType:
        # Padded, so that a traceback gives the line in the page.
        source, flags = "\n" * self.line + self.source, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return compile(source, self.page, "exec", flags)


def blocks(page: Path) -> list[Block]:
    text, found = page.read_text(encoding="utf-8-sig"), []
    for fence in FENCE.finditer(text):
        # `py`, `python3` and `{ .python }` are Python to the site too.
        if re.match(r"[\s{.]*py", fence["info"], re.IGNORECASE):
            title = re.search(r'title="(.*?)"', fence["info"])
            source = textwrap.dedent(re.sub(f"(?m)^{fence['indent']}", "", fence["body"]))
            line = text.count("\n", 0, fence.start("body"))
            found.append(Block(page, line, title[1] if title else None, source))
    return found


def run(chosen: list[Block]) -> None:
    """Run blocks in one namespace. Those that await share a loop, and the others have none."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    with asyncio.Runner() as runner:
        for block in chosen:
            if inspect.iscoroutine(result := eval(block.compile(), vars(main))):
                runner.run(result)


if __name__ == "__main__":
    run([block for block in blocks(Path(sys.argv[1])) if block.title is None])
