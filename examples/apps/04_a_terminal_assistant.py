"""A terminal assistant

It helps with the files in one folder, in a conversation that goes on from one day to the next. It
shows you each change before it writes, and cannot leave its folder. Run as it is, the file plays a
short conversation.
[Start it](#start-it) says how to use it for real.
"""

import difflib
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import synaptum
from synaptum import Agent, Risk, Runner, Session, ToolContext, ToolError, control, tool
from synaptum.policies import require_approval
from synaptum.sync import SyncRunner
from synaptum.testing import Meter, calls, says, scripted_or_live

# %% Tools that stay in the folder
# A path is resolved before it is checked, so neither `..` nor a link leads out. Hidden files are
# out of bounds too, which protects `.git`, `.env` and the assistant's own journal.

LARGEST = 1_000_000  # Bytes.


def inside(folder: Path, path: str) -> Path:
    with suppress(ValueError, RuntimeError):
        file = (folder / path).resolve()
        if not any(part.startswith(".") for part in file.relative_to(folder).parts):
            return file
    raise ToolError(f"{path} is outside the folder, or hidden.")


def text_of(file: Path) -> str:
    try:
        if not file.is_file() or file.stat().st_size > LARGEST:
            raise ToolError(f"{file.name} is not a file of up to {LARGEST:,} bytes.")
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ToolError(f"{file.name} cannot be read as UTF-8 text: {error}") from None


@tool(idempotent=True)
def read(path: str, ctx: ToolContext[Path]) -> str | list[str]:
    """A file's text, or the names in a folder. Begin with the path "."."""
    if (file := inside(ctx.deps, path)).is_dir():
        return sorted(each.name for each in file.iterdir() if not each.name.startswith("."))
    return text_of(file)


@tool(risk=Risk.WRITE, idempotent=True)
def write(path: str, text: str, ctx: ToolContext[Path]) -> str:
    """Make a file, or replace all of its text."""
    file, data = inside(ctx.deps, path), text.encode()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        raise ToolError(f"{path} could not be written: {error.strerror}") from None
    return f"{path} is written."


# %% The agent
# Compaction keeps a long conversation within the model's window. Set `window` to that of yours.

agent = Agent(
    "assistant",
    instructions="You help with the files in a folder. Read a file before you change it.",
    tools=[read, write],
    policy=require_approval(Risk.WRITE),
    compaction=synaptum.Compaction(keep_results=10, window=100_000),
)
script = [
    calls("read", path="todo.txt"),
    calls("write", path="todo.txt", text="buy tea\nbuy milk\n"),
    lambda request: says(request.messages[-1].results[0].text),
    calls("read", path="../secrets.txt"),
    lambda request: says(f"I cannot: {request.messages[-1].results[0].text}"),
]
model = scripted_or_live(*script * 100, meter=Meter())

# %% The terminal
# What a model or a file says is printed with its control characters escaped, so it cannot redraw
# the question that you are about to answer.


def show(text: str, end: str = "\n") -> None:
    safe = (each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)
    print("".join(safe), end=end, flush=True)


def decide(
    runs: SyncRunner, folder: Path, call: synaptum.Pending, ask: Callable[[str], str]
) -> None:
    place, path = (call.run_id, call.step_id), call.arguments["path"]
    if call.kind == "effect":  # Writing the same text again does no harm.
        return runs.call(control.settle, *place, synaptum.NotHappened(), by="you")
    try:
        old = text_of(file) if (file := inside(folder, path)).exists() else ""
        change = difflib.unified_diff(old.splitlines(), call.arguments["text"].splitlines())
        show("\n".join(f"  {line.rstrip()}" for line in list(change)[3:]))
        if ask(f"Write {path!r}? [y/N] ").strip().lower() not in ("y", "yes"):
            raise ToolError("The user said no.")
    except ToolError as refusal:
        return runs.call(control.deny, *place, by="you", reason=str(refusal))
    runs.call(control.approve, *place, by="you")


def reply(runs: SyncRunner, folder: Path, ask: Callable[[str], str]) -> None:
    """Show the latest reply. Following it again repeats its steps, so those seen are skipped."""
    seen = set()
    while True:
        try:
            for event in runs.follow("chat", stream=True, wait=False):
                if event.step_id in seen:
                    continue
                if isinstance(event, synaptum.TextDelta):
                    show(event.text, end="")
                elif isinstance(event, synaptum.ModelStep) and event.response:
                    seen.add(event.step_id)
                    made = event.response.message.calls
                    show(" ".join(f"({each.name} {each.arguments.get('path')})" for each in made))
            return
        except synaptum.Suspended as waiting:
            for call in waiting.pending:
                decide(runs, folder, call, ask)
        except KeyboardInterrupt:
            return runs.call(control.cancel, "chat", by="you", now=True)
        except (synaptum.RunFailed, synaptum.RunCancelled) as error:
            return show(str(error))


def converse(folder: Path, ask: Callable[[str], str]) -> None:
    store = synaptum.SqliteCheckpointer(folder / ".assistant.db")
    session = Session("chat", model, store, deps=folder, accept_changes=True)
    runs = SyncRunner(Runner(store, agent, lambda run_id, store: session))
    runs.start()
    with suppress(EOFError, KeyboardInterrupt):
        with suppress(synaptum.RunNotFound):
            reply(runs, folder, ask)  # The last reply may have been cut off.
        while (text := ask("> ").strip()) != "quit":
            if text:
                runs.submit(agent, text, run_id="chat", follow_up=True)
                reply(runs, folder, ask)
    runs.stop()


# %% A demonstration

MESSAGES = ["Add milk to todo.txt.", "What is in ../secrets.txt?", "quit"]


def typist(prompt: str) -> str:
    print(prompt + (typed := MESSAGES.pop(0) if prompt == "> " else "y"))
    return typed


if __name__ == "__main__":
    if not sys.argv[1:]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            Path(temporary, "todo.txt").write_text("buy tea\n")
            converse(Path(temporary).resolve(), typist)
    elif len(sys.argv) == 2 and Path(sys.argv[1]).is_dir():
        converse(Path(sys.argv[1]).resolve(), input)
    else:
        sys.exit("Give a folder that exists, or nothing for a demonstration.")

# %% Start it
# In a project made with `synaptum new assistant --from apps/04`, this starts it on a folder. Ctrl-C
# stops a reply, and `quit` leaves. The conversation is kept in the folder's `.assistant.db`.
#
# ```sh
# mkdir -p notes && uv run agent.py notes
# ```

# %% What it teaches
# The same [approvals](../../guides/policies.md) that wait in a console can be asked at a prompt.
# If you close the terminal at a question, it is asked again the next time.
