"""Run an example as a script, in a world that is the same for everyone."""

from __future__ import annotations

import os
import re
import site
import sys
import tempfile
import textwrap
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from synaptum.literate.catalogue import Catalogue
from synaptum.literate.errors import ExampleError
from synaptum.literate.process import supervise
from synaptum.literate.text import as_displayed

# Only what a process needs to start. No other variable, such as a credential, reaches an example.
_INHERITED = ("PATH", "SYSTEMROOT", "PATHEXT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_RUNS = Path(__file__).with_name("runs") / "observer.py"
_FIXED = {
    "COLUMNS": "80",
    "LINES": "24",
    "LC_ALL": "C.UTF-8",
    "NO_COLOR": "1",
    "SYNAPTUM_SCRIPT_NOTICE": "0",  # A page says that in its own words.
    "TERM": "dumb",
    "TZ": "UTC",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
}


@dataclass(frozen=True)
class Run:
    output: str
    captured: dict[str, str]
    """The files that observers wrote, by name."""
    reads: tuple[str, ...]
    """The files and folders that were read, other than installed packages."""
    places: tuple[tuple[str, str], ...] = ()
    """The paths that belong to this machine or this run, each with what a page shows instead."""


def run(
    catalogue: Catalogue,
    key: str,
    observers: Sequence[Path] = (),
    cancelled: threading.Event | None = None,
) -> Run:
    file = str(catalogue.root / key)
    with tempfile.TemporaryDirectory(prefix="literate-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        for name in ("work", "home", "tmp", "captured"):
            (scratch / name).mkdir()
        printed, problem = supervise(
            [sys.executable, file],
            scratch / "work",
            _environment(scratch, file, observers),
            catalogue.settings.timeout,
            cancelled or threading.Event(),
        )
        output = portable(printed, catalogue, scratch)
        if problem:
            raise _failure(catalogue, key, scratch, problem, output)
        captured = {
            path.name: path.read_text(encoding="utf-8", errors="replace")
            for path in sorted((scratch / "captured").iterdir())
        }
        reads = {file, *os.fsdecode(_note(scratch / "reads")).split("\0")} - {""}
        return Run(output, captured, tuple(sorted(reads)), _places(catalogue, scratch))


def run_all(
    catalogue: Catalogue, keys: Sequence[str], observers: Sequence[Path] = ()
) -> Iterator[tuple[str, Run | ExampleError]]:
    """Run examples side by side, and yield each outcome as it arrives."""
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        jobs = {pool.submit(run, catalogue, key, observers, cancelled): key for key in keys}
        for job in as_completed(jobs):
            error = job.exception()
            yield jobs[job], error if isinstance(error, ExampleError) else job.result()
    finally:
        # Examples have their own process groups, so Ctrl-C does not reach them.
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def python_path() -> list[str]:
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [os.path.abspath(entry) for entry in entries if entry]


def _environment(scratch: Path, file: str, observers: Sequence[Path]) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **_FIXED,
        **dict.fromkeys(("HOME", "USERPROFILE"), str(scratch / "home")),
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch / "tmp")),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("startup")), *python_path()]),
        "LITERATE_SCRATCH": str(scratch),
        "LITERATE_EXAMPLE": file,
        "LITERATE_OBSERVERS": os.pathsep.join(str(path.resolve()) for path in (_RUNS, *observers)),
    }


def portable(printed: bytes, catalogue: Catalogue, scratch: Path) -> str:
    """Replace what names this machine or this run, and nothing else."""
    text = as_displayed(printed)
    for path, short in _places(catalogue, scratch):
        text = text.replace(path, short)
    return re.sub(r"(?<= at 0x)[0-9a-fA-F]{6,16}(?=>)", "…", text)


def _places(catalogue: Catalogue, scratch: Path) -> tuple[tuple[str, str], ...]:
    return (
        (str(scratch / "work"), "."),
        (str(scratch / "home"), "~"),
        (str(scratch / "tmp"), "/tmp"),
        (str(catalogue.root), catalogue.root.name),
    )


def _failure(
    catalogue: Catalogue, key: str, scratch: Path, problem: str, output: str
) -> ExampleError:
    if note := _note(scratch / "failure"):
        line, _, cause = portable(note, catalogue, scratch).partition(" ")
        return ExampleError(catalogue.shown(key), cause[:1000], int(line))
    last_lines = "\n".join(line[:200] for line in output.split("\n")[-3:])
    return ExampleError(
        catalogue.shown(key), f"{problem}\n{textwrap.indent(last_lines, '  | ')}".rstrip()
    )


def _note(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""
