"""Runs first in each of an example's processes, and notes what it uses that a browser may lack."""

import atexit
import json
import os
import sys
import threading
from traceback import walk_stack

FOLDER = globals()["CAPTURED"]
NEEDS = {
    **dict.fromkeys(("subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"), "processes"),
    **dict.fromkeys(("socket.bind", "socket.connect", "socket.sendto"), "sockets"),
}
# In a browser, these do their work on the one thread that there is.
CAN_DO_WITHOUT_THREADS = ("asyncio", "synaptum")
at_start = set(sys.modules)
imported: list[str] = []
# jsonschema tries many packages that it can do without. Those that it needs come with its wheel.
optional: set[str] = set()
start = threading.Thread.start


def note(name: str, text: str = "") -> None:
    with open(os.path.join(FOLDER, name), "w", encoding="utf-8") as file:
        file.write(text)


def caller(besides: tuple[str, ...]) -> str:
    """The nearest module on the stack, below the two functions of ours, in another package."""
    names = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(sys._getframe(2)))
    return next((name for name in names if name.partition(".")[0] not in besides), "")


def noting_start(thread: threading.Thread) -> None:
    """In place of an audit event, which not every Python raises for a thread."""
    asker = caller(("threading", "concurrent"))
    if asker.partition(".")[0] not in CAN_DO_WITHOUT_THREADS or asker == "synaptum.sync":
        note("needs-threads")
    start(thread)


def hook(event: str, arguments: tuple[object, ...]) -> None:
    if event == "import":
        imported.append(str(arguments[0]))
        if any(
            f.f_globals.get("__package__") == "jsonschema" for f, _ in walk_stack(sys._getframe())
        ):
            optional.add(imported[-1].partition(".")[0])
    # On Windows, every event loop connects a pair of sockets to wake itself.
    elif event in NEEDS and "socketpair" not in sys._getframe(1).f_code.co_name:
        note(f"needs-{NEEDS[event]}")


def note_packages() -> None:
    """In the order that their imports began, so that a package precedes its dependencies."""
    names = dict.fromkeys(name.partition(".")[0] for name in [*imported, *sys.modules])
    files = {name: getattr(sys.modules.get(name), "__file__", None) or "" for name in names}
    needless = at_start | optional
    installed = [name for name in names if "site-packages" in files[name] and name not in needless]
    note("packages", json.dumps(installed))


# multiprocessing can start a process with no audit event, but this file then runs in that one.
note("needs-processes" if os.path.exists(os.path.join(FOLDER, "started")) else "started")
sys.addaudithook(hook)
threading.Thread.start = noting_start  # type: ignore[assignment, method-assign]
atexit.register(note_packages)
