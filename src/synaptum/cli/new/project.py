"""The files of a new project."""

from __future__ import annotations

import json
import re
import tempfile
import unicodedata
from importlib import metadata
from importlib.resources import files
from pathlib import Path

from synaptum.cli.errors import CommandError
from synaptum.cli.new import needs
from synaptum.cli.new.templates import Template
from synaptum.extending import Origin
from synaptum.literate import ExampleError, run_program

_TEST, _SNAPSHOT = "tests/test_agent.py", "tests/snapshot.txt"

_PYPROJECT = """\
[project]
name = "{name}"
version = "0.1.0"
requires-python = "{python}"
# Keep Synaptum's address here: on PyPI, its name belongs to an unrelated package.
dependencies = [
{dependencies}]

[dependency-groups]
dev = ["pytest>=8"]

[tool.pytest.ini_options]
pythonpath = ["."]
# Show the whole difference from the snapshot.
verbosity_assertions = "2"
"""

_EDITABLE = """
[tool.uv.sources]
synaptum = {{ path = {path}, editable = true }}
"""

_README = """\
# {name}

An agent built on Synaptum. It began as the example `{example}`: {title}.
{start}
```sh
uv run agent.py                    # run it
uv run pytest                      # check that it still does what tests/snapshot.txt holds
uv run python tests/test_agent.py  # accept what it does now
```

Without uv, leave out `uv run`, start the agent with `python agent.py`, and first install this in
a virtual environment:

```sh
pip install {requirements} pytest
```

A script in `agent.py` stands in for the model, so it needs no key. Where the script is given to
`scripted_or_live`, setting `SYNAPTUM_MODEL` to a name such as `openai:gpt-5` or `ollama:qwen3` puts
a real model in its place. The test always uses the script.

The snapshot holds what the agent printed, and each tool call with its arguments and its result. So
the test fails if a tool returns something else or is no longer called. It also fails if a tool
raises an exception, unless `agent.py` has a comment such as `# expected: pay raises TimeoutError`.

Tests of your own can import the agent and its tools from `agent`.
"""

_START = """
## Start it

{}
## Test it

With no arguments, `agent.py` plays a demonstration, which is what the test runs.
"""

# Journals hold prompts and results, so they stay out of version control.
_GITIGNORE = "__pycache__/\n.pytest_cache/\n.venv/\n*.db\n*.db-*\n"


def project_files(folder_name: str, template: Template, origin: Origin) -> dict[str, bytes]:
    """Every file by its path. The example is run once, elsewhere, to record its snapshot."""
    name, needed = _project_name(folder_name), needs.of(template.source)
    requirements = [origin.requirement(needed.extras), *needed.packages]
    readme = _README.format(
        name=name,
        example=template.name,
        title=template.title.rstrip("."),
        start=_START.format(template.how_to_start) if template.how_to_start else "",
        requirements=" ".join(map(_quoted, requirements)),
    )
    return {
        "agent.py": template.source,
        _TEST: files("synaptum.cli.new").joinpath("snapshot_test.py").read_bytes(),
        _SNAPSHOT: _record(template, needed, origin).encode(),
        "pyproject.toml": _pyproject(name, requirements, origin).encode(),
        "README.md": readme.encode(),
        ".gitignore": _GITIGNORE.encode(),
    }


def write(folder: Path, contents: dict[str, bytes]) -> None:
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(data)


def _pyproject(name: str, requirements: list[str], origin: Origin) -> str:
    text = _PYPROJECT.format(
        name=name,
        python=metadata.metadata("synaptum")["Requires-Python"],
        dependencies="".join(f"    {_quoted(each)},\n" for each in requirements),
    )
    return text + (_EDITABLE.format(path=_quoted(str(origin.editable))) if origin.editable else "")


def _record(template: Template, needed: needs.Needs, origin: Origin) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        # A folder with a fixed name, which an error shows.
        write(Path(scratch), {"project/agent.py": template.source})
        try:
            return run_program(Path(scratch, "project/agent.py"))
        except ExampleError as error:
            cause = str(error)
    lines = [f"{template.name} does not run here, so no project was made.", cause]
    if needed.extras:
        lines += [
            f"Install what it needs with {origin.advice(needed.extras, needed.packages)}. With "
            f"uvx, give it `--from {_quoted(origin.requirement(needed.extras))}`."
        ]
    # Only an installed package can be traced to its name, so `needed` may lack this one.
    if absent := re.search(r"No module named '(.+)'", cause):
        lines += [f"It needs the package that has `{absent[1]}`, which the example's page names."]
    raise CommandError("\n".join(lines))


def _project_name(folder_name: str) -> str:
    letters = unicodedata.normalize("NFKD", folder_name).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "-", letters.lower()).strip("-") or "agent"
    # A project cannot have the name of something that it depends on.
    return f"{name}-agent" if any(metadata.distributions(name=name)) else name


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # A JSON string is a TOML string.
