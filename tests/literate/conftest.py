import re
from pathlib import Path
from textwrap import dedent

import pytest


class Project:
    """A project in a temporary folder, whose path has a space and an accent."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.examples = root / "examples"
        self.examples.mkdir(parents=True)

    def write(self, name: str, text: str | bytes) -> Path:
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return file

    def files(self) -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in self.root.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path: Path) -> Project:
    return Project(tmp_path.resolve() / "my café")


@pytest.fixture
def kitchen(project: Project) -> Project:
    """A project with no agents in it, set up with the very lines that the guide gives."""
    guide = Path(__file__).parents[2] / "docs/guides/writing-an-example.md"
    blocks = re.findall(r'```\w+ title="(.+)"\n([\s\S]*?)```', guide.read_text(encoding="utf-8"))
    for name, text in blocks:
        project.write(name, text)
    project.write("examples/drinks/01_scaling.py", b'"""Tea."""\r\nprint("1%\\r100% \\u2192")\r\n')
    return project
