"""Python runs this at the start of each of an example's processes: `run` puts it on the path.

It leaves notes in the run's scratch folder: what was read, for the cache, the uncaught exception,
for the error message, and the pictures, for the site. It imports little, so that the example
starts as it would alone.
"""

import os
import sys
from types import TracebackType

import _literate_reads  # type: ignore[import-not-found]
import _literate_sections  # type: ignore[import-not-found]

SCRATCH = os.environ["LITERATE_SCRATCH"]


def note_failure(example: str, shown: bool) -> None:
    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        import traceback

        if shown:
            sys.__excepthook__(kind, error, trace)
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
    # Removed, so that the processes which the example starts keep their own tracebacks.
    example = os.environ.pop("LITERATE_EXAMPLE", "")
    if example:
        note_failure(example, shown="LITERATE_FAILS" in os.environ)
    _literate_sections.keep_matplotlib_quiet()
    _literate_reads.note_reads(SCRATCH)
    if example and (starts := os.environ.get("LITERATE_SECTIONS")):
        _literate_sections.follow(example, [int(line) for line in starts.split()], SCRATCH)
    start_observers([file for file in os.environ["LITERATE_OBSERVERS"].split(os.pathsep) if file])
