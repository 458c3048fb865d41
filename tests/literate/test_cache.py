import contextlib
import os
import py_compile
import sqlite3

import pytest

from synaptum.literate.cache import Cache
from synaptum.literate.catalogue import Catalogue
from synaptum.literate.run import run

FILES = {
    "examples/a/01_x.py": """
        import pathlib, sqlite3, _helper, installed, library
        root = pathlib.Path(__file__).parents[2]
        print((root / "notes.txt").read_text(), (root / "examples/a/02_y.py").read_text())
        print(list((root / "inbox").iterdir()))
        print((root / "sized.bin").stat().st_size, (root / "flag").exists())
        sqlite3.connect((root / "shop.db").as_uri() + "?mode=ro", uri=True)
    """,
    "examples/a/_helper.py": "",
    "examples/a/02_y.py": "",
    "examples/a/03_unrelated.py": "",
    "examples/data.csv": "",
    "inbox/first": "",
    "notes.txt": "",
    "sized.bin": "",
    "shop.db": "",
    "src/library.py": "",
    "lib/site-packages/installed.py": "",
    "packages/thing-1.0.dist-info/RECORD": "",
    "observer.py": "",
}
KEY = "a/01_x.py"


def cache_of(project):
    observers = [project.root / "observer.py"]
    return Cache(project.root / ".cache", Catalogue.at(project.examples), observers)


@pytest.fixture
def remembered(project, monkeypatch):
    for name, text in FILES.items():
        project.write(name, text)
    py_compile.compile(str(project.root / "src/library.py"))
    monkeypatch.setenv(
        "PYTHONPATH",
        os.pathsep.join(str(project.root / name) for name in ("src", "lib/site-packages")),
    )
    monkeypatch.syspath_prepend(project.root / "packages")
    cache = cache_of(project)
    result = run(Catalogue.at(project.examples), KEY)
    cache.put(KEY, result)
    assert cache_of(project).get(KEY) == result
    return result


@pytest.mark.parametrize(
    "changed",
    [
        *sorted(set(FILES) - {"examples/a/03_unrelated.py", "inbox/first"}),
        "inbox/second",
        "flag",
        "packages/other-2.0.dist-info/RECORD",
    ],
)
def test_a_change_to_anything_it_depends_on_is_a_miss(project, remembered, changed):
    project.write(changed, "# changed")
    assert cache_of(project).get(KEY) is None


def test_editing_another_example_is_not(project, remembered):
    project.write("examples/a/03_unrelated.py", "# changed")
    assert cache_of(project).get(KEY) == remembered


def test_a_damaged_entry_is_a_miss_and_a_dead_one_is_removed(project, remembered):
    [entry] = (project.root / ".cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:20])
    assert cache_of(project).get(KEY) is None
    cache_of(project).keep_only([])
    assert not entry.exists()


def test_a_run_is_not_kept_if_its_files_changed_meanwhile(project, remembered):
    cache = cache_of(project)
    result = run(Catalogue.at(project.examples), KEY)
    # Dated by hand, because a file system's clock is coarse.
    os.utime(project.write("notes.txt", "too late for that run"), (2**32, 2**32))
    cache.put(KEY, result)
    assert cache_of(project).get(KEY) is None


@pytest.mark.parametrize("settings", ["cache = false", 'examples."a/01*".cache = false'])
def test_an_example_can_opt_out(project, remembered, settings):
    project.write("examples/_pages.toml", settings)
    cache_of(project).put(KEY, remembered)
    assert cache_of(project).get(KEY) is None


def test_a_change_that_is_still_in_a_databases_log_is_a_miss(project, remembered):
    with contextlib.closing(sqlite3.connect(project.root / "shop.db")) as database:
        database.executescript("pragma journal_mode = wal; create table prices (euros)")
        cache_of(project).put(KEY, remembered)
        assert cache_of(project).get(KEY) == remembered
        database.executescript("insert into prices values (3)")
        assert cache_of(project).get(KEY) is None
