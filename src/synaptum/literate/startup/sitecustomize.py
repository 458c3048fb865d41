"""Python runs this at the start of each of an example's processes: `run` puts it on the path.

It leaves notes in the run's scratch folder: what was read, for the cache, and the uncaught
exception, for the error message. It imports little, so that the example starts as it would alone.
"""

import os
import sys
from types import TracebackType

SCRATCH = os.environ["LITERATE_SCRATCH"]
READS = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}


def note_reads() -> None:
    notes = os.path.join(SCRATCH, "reads")
    # The cache knows the standard library and installed packages by their versions.
    ignored = (SCRATCH, os.path.dirname(os.__file__) + os.sep)
    seen: set[str] = set()

    def hook(event: str, arguments: tuple[object, ...]) -> None:
        if event in READS and isinstance(arguments[0], str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if path not in seen and not path.startswith(ignored) and "site-packages" not in path:
                seen.add(path)
                # Written at once, because the process may be killed.
                with open(notes, "ab") as file:
                    file.write(os.fsencode(path) + b"\0")

    sys.addaudithook(hook)


def note_failure(example: str) -> None:
    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        import traceback

        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        frames = [*traceback.extract_tb(trace), *traceback.extract_tb(error.__traceback__)]
        lines = [0, *(frame.lineno or 0 for frame in frames if frame.filename == example)]
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        with open(os.path.join(SCRATCH, "failure"), "wb") as file:
            file.write(f"{lines[-1]} {cause}".encode(errors="backslashreplace"))

    sys.excepthook = hook


def start_observers(files: list[str]) -> None:
    for file in files:
        names = {"__name__": "observer", "CAPTURED": os.path.join(SCRATCH, "captured")}
        try:
            # Not runpy, which would hide the example's sys.argv from the observer.
            with open(file, "rb") as source:
                exec(compile(source.read(), file, "exec"), names)
        except Exception as error:
            # Python would print a warning and carry on, and the page would show the warning.
            print(f"The observer {file} failed: {error!r}", file=sys.stderr)
            os._exit(1)


if __name__ == "sitecustomize":
    note_reads()
    # Removed, so that the processes which the example starts keep their own tracebacks.
    if "LITERATE_EXAMPLE" in os.environ:
        note_failure(os.environ.pop("LITERATE_EXAMPLE"))
    start_observers([file for file in os.environ["LITERATE_OBSERVERS"].split(os.pathsep) if file])
