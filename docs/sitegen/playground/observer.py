"""Runs first in each of an example's processes, and notes what it uses that a browser may lack."""

import atexit
import json
import os
import sys
from types import FrameType

FOLDER = globals()["CAPTURED"]
NEEDS = {
    **dict.fromkeys(("subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"), "processes"),
    **dict.fromkeys(("socket.bind", "socket.connect", "socket.sendto"), "sockets"),
    **dict.fromkeys(("_thread.start_new_thread", "_thread.start_joinable_thread"), "threads"),
}
# In a browser, these do their work on the one thread that there is.
CAN_DO_WITHOUT_THREADS = ("asyncio", "synaptum")
at_start = set(sys.modules)
imported: list[str] = []


def note(name: str, text: str = "") -> None:
    with open(os.path.join(FOLDER, name), "w", encoding="utf-8") as file:
        file.write(text)


def caller(frame: FrameType | None) -> str:
    """The package that asked for a thread."""
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("threading", "concurrent"):
            return package
        frame = frame.f_back
    return ""


def hook(event: str, arguments: tuple[object, ...]) -> None:
    if event == "import":
        imported.append(str(arguments[0]))
    elif need := NEEDS.get(event):
        frame = sys._getframe(1)
        spare_thread = need == "threads" and caller(frame) in CAN_DO_WITHOUT_THREADS
        # On Windows, every event loop connects a pair of sockets to wake itself.
        if not spare_thread and "socketpair" not in frame.f_code.co_name:
            note(f"needs-{need}")


def note_packages() -> None:
    """In the order that their imports began, so that a package precedes its dependencies."""
    names = dict.fromkeys(name.partition(".")[0] for name in [*imported, *sys.modules])
    files = {name: getattr(sys.modules.get(name), "__file__", None) or "" for name in names}
    installed = [name for name in names if "site-packages" in files[name] and name not in at_start]
    note("packages", json.dumps(installed))


# multiprocessing can start a process with no audit event, but this file then runs in that one.
note("needs-processes" if os.path.exists(os.path.join(FOLDER, "started")) else "started")
sys.addaudithook(hook)
atexit.register(note_packages)
