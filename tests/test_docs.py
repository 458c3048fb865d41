"""Every Python block of the README and the docs runs: here, or in the test named for it below."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests import doc_blocks
from tests.doc_blocks import blocks

PROJECT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(PROJECT).as_posix(): blocks(page)
    for page in [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
}

# A block with a title needs a service, or is a file of its own. This is the test that runs it.
RUN_ELSEWHERE = {
    "docs/guides/scaling.md": dict.fromkeys(
        ("billing.py", "one_run.py", "client.py", "worker.py"), "tests/services/test_guide.py"
    ),
    "docs/guides/writing-an-example.md": {
        "examples/baking/01_scaling.py": "tests/literate/conftest.py",
        "docs/generate.py": "tests/literate/conftest.py",
        "tests/test_pages.py": "tests/literate/conftest.py",
    },
}


def run_page(page, folder):
    """The model's variables are already gone: see conftest.py."""
    command = [sys.executable, "-P", doc_blocks.__file__, page]
    env = {**os.environ, "PYTHONUTF8": "1"}
    return subprocess.run(
        command, cwd=folder, env=env, input="", capture_output=True, encoding="utf-8", timeout=120
    )


@pytest.mark.parametrize(
    "page", [page for page, found in PAGES.items() if any(block.title is None for block in found)]
)
def test_the_blocks_of_a_page_run_in_order(page, tmp_path):
    done = run_page(PROJECT / page, tmp_path)
    assert done.returncode == 0, done.stderr


def test_each_titled_block_is_run_by_another_test():
    titled = [(page, block) for page in PAGES for block in PAGES[page] if block.title is not None]
    listed = {(page, title) for page, titles in RUN_ELSEWHERE.items() for title in titles}
    assert {(page, block.title) for page, block in titled} == listed, (
        "A block with a title is not run here. Remove the title, or run the block in another test "
        "and name that test in RUN_ELSEWHERE."
    )
    for page, block in titled:
        block.compile()
        test = RUN_ELSEWHERE[page][block.title]
        assert page in (PROJECT / test).read_text(encoding="utf-8"), f"{test} does not read {page}"


def test_no_spelling_of_a_block_escapes_and_a_failure_names_its_line(tmp_path):
    page = """\
        ```py
        import asyncio
        seen = [await asyncio.sleep(0, "awaited")]
        ```
        ````markdown
        ```python
        seen.append("quoted")
        ```
        ````
        ```python title="worker.py"
        seen.append("titled")
        ```
        !!! note
            ~~~ python hl_lines="1"
            seen.append(asyncio.run(asyncio.sleep(0, "indented")))
            ~~~
        > ```python
        > raise ValueError(seen)
        > ```
        """
    (tmp_path / "page.md").write_text(dedent(page))
    done = run_page("page.md", tmp_path)
    assert done.returncode == 1
    assert 'File "page.md", line 18' in done.stderr
    assert done.stderr.endswith("ValueError: ['awaited', 'indented']\n")
