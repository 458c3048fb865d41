"""The command that serves agents over HTTP. It needs the `web` extra, and imports it late."""

from __future__ import annotations

import asyncio
import errno
import os
import secrets
import signal
import socket
from typing import Annotated, Any
from urllib.parse import quote

import typer

from synaptum import Runner
from synaptum.cli.costing import PricesOption, parse_prices
from synaptum.cli.errors import CommandError
from synaptum.cli.scaling import find_target
from synaptum.cli.store import StoreOption, opened
from synaptum.cli.terminal import tell

_VARIABLE = "SYNAPTUM_TOKEN"


def serve(
    target: Annotated[
        str, typer.Argument(metavar="MODULE:NAME", help="An agent, a workflow or a list of them.")
    ],
    setting: StoreOption = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")
    ] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="By default, only this machine can connect.")
    ] = "127.0.0.1",
    concurrency: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many runs to work on at once.")
    ] = 100,
    price: PricesOption = None,
) -> None:
    """Serve agents to chat front ends, with a console, until stopped.

    The token is SYNAPTUM_TOKEN or, without it, a new one that is printed. If the module has
    make_session(run_id, store), it makes each run's Session. If it has authenticate(request), that
    lets in other callers.
    """
    from synaptum.integrations import web

    # Imported outside the event loop, since a module may start one of its own.
    module, found = find_target(target)
    prices = parse_prices(price)
    given = os.environ.get(_VARIABLE, "").strip()
    token = given or secrets.token_urlsafe(24)

    async def work(listener: socket.socket) -> None:
        async with opened(setting, create=True) as store:
            make_session = getattr(module, "make_session", None)
            runner = Runner(store, found, make_session, concurrency=concurrency)
            if not runner.agents:
                raise CommandError(f"{target} is empty. Give an Agent or a list of them.")
            authenticate = getattr(module, "authenticate", None)
            app = web.app(runner, token=token, authenticate=authenticate, prices=prices)
            async with runner:
                _announce(runner, listener, None if given else token)
                await _until_stopped(app, listener)

    with _listen(host, port) as listener:
        asyncio.run(work(listener))


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip() or "127.0.0.1", port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CommandError(
                f"Port {port} is in use. Stop what has it, or choose another with --port."
            ) from None
        raise CommandError(f"{host} cannot be listened on: {error}. Check --host.") from None


def _announce(runner: Runner, listener: socket.socket, new_token: str | None) -> None:
    """A token from the environment is not printed, so that it stays out of logs."""
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    tell(f"Serving {', '.join(runner.agents)} on {runner.store.location}.")
    for name in runner.agents:
        tell(f"AG-UI:   {url}/agents/{quote(name)}")
    tell(f"Console: {url}/" + (f"#token={new_token}" if new_token else ""))


async def _until_stopped(app: Any, listener: socket.socket) -> None:
    import uvicorn

    # Uvicorn raises the signal again when it has stopped. That must not cut the runner's tools off.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    config = uvicorn.Config(app, lifespan="off", log_level="warning", timeout_graceful_shutdown=10)
    await uvicorn.Server(config).serve([listener])
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    tell("Stopping once the tools in flight finish. A second signal stops at once.")
