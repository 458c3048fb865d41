"""What was written for a release works with this code. The release comes from git's history."""

import ast
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.journal.sample import KEPT

PROJECT = Path(__file__).parents[2]
RELEASES = ["3e4a070"]
SURFACE = "tests/__snapshots__/test_surface.ambr"


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", request.param], cwd=PROJECT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def python(*arguments, cwd, **variables):
    command, env = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def test_its_examples_print_what_its_snapshots_say(release):
    done = python("-m", "pytest", "-q", "tests/test_pages.py", cwd=release)
    pages = len(list((release / "tests/snapshots").rglob("*.md")))
    assert done.returncode == 0 and f"{pages + 1} passed" in done.stdout, done.stdout + done.stderr


def surface(project):
    """Each line of the snapshot of public names, under a key that says whose line it is."""
    found, section, owner = {}, "", ""
    for line in (project / SURFACE).read_text(encoding="utf-8").splitlines():
        if line.startswith("# name:"):
            section = line
        elif named := re.match(r"( +)(?:async )?([\w.-]+)", line):
            owner = owner if len(named[1]) > 2 else named[2]
            found[section, owner, named[2]] = line.strip()
    return found


def parameters(line):
    """Those that can be given by position, and every one's default."""
    found = ast.parse(f"def f{line[line.index('(') : line.rindex(')') + 1]}: pass").body[0].args
    ordered = [each.arg for each in (*found.posonlyargs, *found.args)]
    defaults = [None] * (len(ordered) - len(found.defaults)) + found.defaults + found.kw_defaults
    names = ordered + [each.arg for each in found.kwonlyargs]
    return ordered, {name: d and ast.unparse(d) for name, d in zip(names, defaults, strict=True)}


def still_fits(old, new):
    if old == new or "(" not in old:
        return set(old.split()) <= set(new.split())
    old, new = (re.sub(r"<(?:class ')?([\w.]+)[^<>]*>", r"\1", line) for line in (old, new))
    (old_order, before), (new_order, now) = parameters(old), parameters(new)
    return (
        old.startswith("async ") == new.startswith("async ")
        and new_order[: len(old_order)] == old_order
        and all(name in now and default in (None, now[name]) for name, default in before.items())
        and all(default is not None for name, default in now.items() if name not in before)
    )


def test_every_call_that_it_took_is_still_taken(release):
    before, now = surface(release), surface(PROJECT)
    assert len(before) > 200
    broken = {
        line: now.get(key) for key, line in before.items() if not still_fits(line, now.get(key, ""))
    }
    # `Fleet` knows a client by its type, which a signature cannot show. test_fleet.py calls it so.
    assert list(broken) == ["Fleet(store, client=None)"]


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [
        ("f(a, *, b=1)", "f(a, c=None, *, b=1, d=2)", True),
        ("f(a, b)", "f(b, a)", False),
        ("f(a, *, b=1)", "f(a, *, b=2)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(a)", "async f(a)", False),
        ("runs --json --store", "runs --store", False),
    ],
)
def test_a_changed_signature_is_noticed(old, new, fits):
    assert still_fits(old, new) is fits


def test_the_first_release_refuses_a_later_format_and_leaves_it_alone(release, tmp_path):
    store = Path(shutil.copy(KEPT / "format-2.sqlite", tmp_path))
    for command in (["show", "chat"], ["import", str(KEPT / "format-2/chat.jsonl")]):
        target = store if command[0] == "show" else tmp_path / "new.db"
        arguments = ("-m", "synaptum", *command, "--store", str(target))
        done = python(*arguments, cwd=tmp_path, PYTHONPATH=str(release / "src"))
        assert done.returncode and "upgrade" in done.stderr.lower(), done.stderr
    assert store.read_bytes() == (KEPT / "format-2.sqlite").read_bytes()
