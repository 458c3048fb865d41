"""A chat that survives its client and its server

A customer's phone loses its connection before the reply arrives. Later the server is killed in the
middle of a reply. Both times the phone just sends the same request again, and gets its answer.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

from synaptum import Agent, Runner, Session, SqliteCheckpointer, SynaptumError, ToolContext, tool
from synaptum.testing import Meter, calls, says, scripted_or_live

# %% The agent
# Its tool hangs for as long as a file named `hang` exists, which gives us time to kill the server.


@tool(idempotent=True)
async def track(parcel: str, ctx: ToolContext[Path]) -> str:
    """Where a parcel is."""
    ctx.progress("asking the carrier")
    while (ctx.deps / "hang").exists():
        await asyncio.sleep(0.1)
    return f"{parcel} is at the Harbour Street locker"


agent = Agent("parcels", instructions="You help with parcels. Be brief.", tools=[track])
model = scripted_or_live(
    says("Of course. What is its number?"),
    calls("track", parcel="P-550"),
    says("It is at the Harbour Street locker."),
    meter=Meter(),
)

# %% The whole server
# The `Runner` works on runs in the background, and takes up any that a dead process left. A request
# only submits its message and follows the reply. A message id that the run already has adds
# nothing, so sending and reconnecting are the same request. A real server would also check that the
# chat belongs to the caller.


async def serve(runner: Runner, listener: socket.socket) -> None:
    async def reply(chat: str, name: str, text: str) -> AsyncIterator[str]:
        try:
            await runner.submit(agent, text, run_id=chat, follow_up=True, message_id=name)
            async for event in runner.follow(chat, name, stream=True):
                yield json.dumps([type(event).__name__, getattr(event, "text", "")]) + "\n"
        except SynaptumError as error:
            yield json.dumps(["Error", str(error)]) + "\n"

    async def put(request: Request) -> StreamingResponse:
        return StreamingResponse(reply(**request.path_params, text=await request.json()))

    app = Starlette(routes=[Route("/{chat}/{name}", put, methods=["PUT"])])
    async with runner:
        await uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([listener])


# %% Starting it, and killing it


def be_the_server(folder: Path) -> None:
    store = SqliteCheckpointer(folder / "chats.db")
    runner = Runner(store, agent, lambda run_id, store: Session(run_id, model, store, deps=folder))
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    asyncio.run(serve(runner, listener))


@contextmanager
def a_server(folder: Path, **settings: str) -> Iterator[int]:
    command = [sys.executable, __file__, str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | settings) as server:
        try:
            yield int(next(iter(server.stdout or ())))
        finally:
            server.kill()


# %% The phone
# Each line from the server is one event. A `Discard` voids the text so far, as when a model call
# has to be made again.


def send(port: int, name: str, text: str) -> HTTPResponse:
    print(f"> {text}")
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("PUT", f"/chat-9/{name}", json.dumps(text), {"Connection": "close"})
    return connection.getresponse()


def show(reply: HTTPResponse) -> None:
    shown = ""
    for kind, text in map(json.loads, reply):
        if kind in ("TextDelta", "Error"):
            shown += text
        elif kind == "Discard":
            shown = ""
    print(" ", shown)


def main(folder: Path) -> None:
    with a_server(folder) as port:
        with send(port, "m1", "Can you find my parcel?") as reply:
            reply.readline()
        print("  (the phone loses its connection)")
        show(send(port, "m1", "Can you find my parcel?"))

        (folder / "hang").touch()
        for kind, text in map(json.loads, send(port, "m2", "P-550")):
            if kind == "Progress":
                print(f"  ({text})")
                break
    print("  (the server is killed, and another starts)")
    (folder / "hang").unlink()
    # The first server has already said whether the replies are scripted.
    with a_server(folder, SYNAPTUM_SCRIPT_NOTICE="0") as port:
        show(send(port, "m2", "P-550"))

    chat = asyncio.run(SqliteCheckpointer(folder / "chats.db").load("chat-9"))
    print("\nMessages in the chat:", len(chat.tasks))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        be_the_server(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            main(Path(temporary))

# %% What it teaches
# With a `Runner`, a run depends on neither the request that started it nor the process that was
# working on it. [Running in the background](../../guides/background.md) has the details.
