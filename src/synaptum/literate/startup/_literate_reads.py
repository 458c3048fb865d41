"""Inside an example's process: note the files that it depends on, for the cache."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing typing would slow the start of every process.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def note_reads(scratch: str) -> None:
    standard_library = os.path.dirname(os.__file__) + os.sep
    seen: set[tuple[str, str]] = set()

    def note(kind: str, target: object) -> None:
        path = absolute(target)
        # The cache knows the standard library by its version.
        standard = path.startswith(standard_library) and "site-packages" not in path
        if not path or standard or path.startswith(scratch) or (kind, path) in seen:
            return
        seen.add((kind, path))
        # What it wrote itself is no input.
        if kind != "written" and ("written", path) not in seen:
            # Written at once, because the process may be killed.
            with open(os.path.join(scratch, kind), "ab") as file:
                file.write(os.fsencode(path) + b"\0")

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            note("written" if arguments[2] & os.O_TRUNC else "reads", arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            note("reads", arguments[0] or ".")
        elif event == "import":  # It names a file only for a compiled extension.
            note("reads", arguments[1])
        elif event == "sqlite3.connect" and (database := _database(arguments[0])):
            note("reads", database)
            note("reads", f"{database}-wal")

    sys.addaudithook(hook)
    for name in ("stat", "lstat", "access"):
        _watch(name, lambda path: note("looked_at", path))


def absolute(target: object) -> str:
    """The path that an argument names, or "" if it names none."""
    if not isinstance(target, str | bytes | os.PathLike):
        return ""
    try:
        path = os.path.abspath(os.fsdecode(target))
    except OSError:  # The working folder is gone.
        return ""
    return "" if "\0" in path else path


def _database(name: Any) -> str:
    text = os.fsdecode(name) if absolute(name) else ""
    if not text.startswith("file:"):
        return text
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    return url2pathname(urlsplit(text).path)


def _watch(name: str, note: Callable[[object], None]) -> None:
    """Python raises no audit event for these functions of `os`."""
    original = getattr(os, name)

    def watched(path: object, *arguments: object, **options: object) -> object:
        note(path)
        try:
            return original(path, *arguments, **options)
        except BaseException as error:
            error.__traceback__ = None  # Keeps this frame out of a traceback on the page.
            raise

    watched.__module__, watched.__name__, watched.__qualname__ = "os", name, name
    setattr(os, name, watched)
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(watched)
