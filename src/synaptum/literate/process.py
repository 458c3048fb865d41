"""Run a command within limits, and leave none of its processes behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

MAX_OUTPUT_BYTES = 100_000


class Ending(NamedTuple):
    printed: bytes
    """Stdout and stderr, as one stream."""
    problem: str
    """What went wrong, if anything did."""
    stopped: bool
    """It passed a limit, rather than ending by itself."""


def supervise(
    command: list[str], cwd: Path, env: dict[str, str], timeout: float, cancelled: threading.Event
) -> Ending:
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=True,
    )
    output = bytearray()
    reader = threading.Thread(target=_collect, args=(process, output), daemon=True)
    reader.start()
    deadline = time.monotonic() + timeout
    try:
        while (status := process.poll()) is None and len(output) <= MAX_OUTPUT_BYTES:
            if time.monotonic() > deadline or cancelled.wait(0.005):
                break
    finally:
        _kill(process)
    # A process that left the group can hold the pipe open for ever.
    reader.join(5)
    stopped = status is None or len(output) > MAX_OUTPUT_BYTES
    return Ending(bytes(output), _problem(status, len(output), timeout), stopped)


def _collect(process: subprocess.Popen[bytes], output: bytearray) -> None:
    assert process.stdout
    with process.stdout as pipe:
        while len(output) <= MAX_OUTPUT_BYTES and (chunk := pipe.read(65536)):
            output += chunk


def _kill(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        process.kill()
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _problem(status: int | None, printed: int, timeout: float) -> str:
    if printed > MAX_OUTPUT_BYTES:
        return f"printed more than {MAX_OUTPUT_BYTES:,} bytes. Print less: a page shows it all."
    if status is None:
        return f"still running after {timeout:g} s. Make it end, or raise `timeout` in _pages.toml."
    if status < 0:
        return f"killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else ""
