"""The files of a new project."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import unicodedata
from importlib import metadata
from importlib.resources import files
from pathlib import Path

from synaptum.cli.errors import CommandError
from synaptum.cli.new import needs
from synaptum.cli.new.templates import Template
from synaptum.values.origin import Origin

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
"""

_EDITABLE = """
[tool.uv.sources]
synaptum = {{ path = {path}, editable = true }}
"""

_README = """\
# {name}

An agent built on Synaptum. It began as the example `{example}`: {title}.

```sh
uv run agent.py                    # run it
uv run pytest                      # check that it prints what tests/snapshot.txt holds
uv run python tests/test_agent.py  # accept what it prints now
```

Without uv, leave out `uv run`, start the agent with `python agent.py`, and first install this in
a virtual environment:

```sh
pip install {requirements} pytest
```

A script in `agent.py` stands in for the model, so it needs no key. Where the script is given to
`scripted_or_live`, setting `SYNAPTUM_BASE_URL`, `SYNAPTUM_MODEL` and `SYNAPTUM_API_KEY` puts a
real model in its place. The test always uses the script.

Tests of your own can import from `agent`. Importing runs the file, so first move the lines that
start a run under `if __name__ == "__main__":`.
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
        requirements=" ".join(map(_quoted, requirements)),
    )
    program = {
        "agent.py": template.source,
        _TEST: files("synaptum.cli.new").joinpath("snapshot_test.py").read_bytes(),
    }
    return program | {
        _SNAPSHOT: _record(program, template, requirements),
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


def _record(program: dict[str, bytes], template: Template, requirements: list[str]) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch), program)
        done = subprocess.run([sys.executable, Path(scratch, _TEST)], capture_output=True)
        if done.returncode == 0:
            return Path(scratch, _SNAPSHOT).read_bytes()
    cause = "\n".join(done.stderr.decode(errors="replace").splitlines()[-3:])
    # Only an installed package can be traced to its name, so `requirements` lacks this one.
    if absent := re.search(r"No module named '(.+)'", cause):
        requirements = [requirements[0], f"and the package that has `{absent[1]}`"]
    raise CommandError(
        f"{template.name} does not run here, so no project was made. Check that what it needs is "
        f"installed: {', '.join(requirements)}. It ended with:\n{cause}"
    )


def _project_name(folder_name: str) -> str:
    letters = unicodedata.normalize("NFKD", folder_name).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "-", letters.lower()).strip("-") or "agent"
    # A project cannot have the name of something that it depends on.
    return f"{name}-agent" if any(metadata.distributions(name=name)) else name


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # A JSON string is a TOML string.
