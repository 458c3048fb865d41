"""The two ways to reach a server: a process of our own, or streamable HTTP."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from synaptum import ConfigurationError
from synaptum.integrations._addresses import checked_headers, checked_url, may_use_proxy, origin

Server = str | Sequence[str | os.PathLike[str]]
Streams = tuple[Any, Any]
_CONNECT_TIMEOUT = 10.0
# The SDK's own limit of 1 MB would lose the outcome of a call that returns a screenshot.
_LARGEST_EVENT = 64 * 2**20

responses: ContextVar[list[httpx2.Response]] = ContextVar("responses")
"""Collects the HTTP responses to what the current task sends. The SDK's errors leave them out."""


class Route(NamedTuple):
    """How to reach a server.

    Attributes:
        label: Names it in errors. It leaves out arguments and paths, which may hold a key.
        open: Makes a transport. It is given a function to call if the server hangs up.
    """

    label: str
    open: Callable[[Callable[[], None]], AbstractAsyncContextManager[Streams]]


def route_to(
    server: Server, env: Mapping[str, str] | None, headers: Mapping[str, str] | None
) -> Route:
    if isinstance(server, str) and "://" in server:
        if env is not None:
            raise ConfigurationError("env is for a server that is started here. Use headers.")
        url = checked_url(server, "server")
        return Route(origin(url), partial(_over_http, url, checked_headers(headers)))
    words = server if isinstance(server, (list, tuple)) else ()
    if not words or not all(isinstance(word, (str, os.PathLike)) for word in words):
        raise ConfigurationError(
            'server must be a URL, such as "http://127.0.0.1:8000/mcp", or a command as a list, '
            'such as ["python", "server.py"].'
        )
    if headers is not None:
        raise ConfigurationError("headers are for a server that has a URL. Use env.")
    if unset := [name for name, value in (env or {}).items() if not isinstance(value, str)]:
        raise ConfigurationError(f"env has a value for {unset[0]} that is not text. Give a string.")
    command, *arguments = map(os.fspath, words)
    process = StdioServerParameters(command=command, args=arguments, env=dict(env or {}))
    return Route(os.path.basename(command), partial(_over_stdio, process))


@asynccontextmanager
async def _over_http(
    url: str, headers: dict[str, str], _: Callable[[], None]
) -> AsyncIterator[Streams]:
    # The tool's own timeout bounds the wait for an answer.
    timeout = httpx2.Timeout(None, connect=_CONNECT_TIMEOUT)
    http = httpx2.AsyncClient(
        headers=headers,
        timeout=timeout,
        trust_env=may_use_proxy(url),
        event_hooks={"response": [_collect]},
    )
    transport = streamable_http_client(
        url, http_client=http, max_sse_event_size=_LARGEST_EVENT, keep_open_on_network_error=True
    )
    async with http, transport as streams:
        yield streams


async def _collect(response: httpx2.Response) -> None:
    # A server may refuse the other requests, which open a stream or end a session, and still work.
    if response.request.method == "POST" or "last-event-id" in response.request.headers:
        responses.get([]).append(response)


@asynccontextmanager
async def _over_stdio(
    process: StdioServerParameters, hung_up: Callable[[], None]
) -> AsyncIterator[Streams]:
    # A notebook's sys.stderr has no file that a process could inherit.
    async with stdio_client(process, sys.__stderr__ or sys.stderr) as (incoming, outgoing):
        yield _Watched(incoming, hung_up), outgoing


class _Watched(ObjectReceiveStream[Any]):
    """Reports the end of a server's output, which the SDK tells only to calls in flight."""

    def __init__(self, stream: Any, hung_up: Callable[[], None]) -> None:
        self._stream, self._hung_up = stream, hung_up

    async def receive(self) -> Any:
        try:
            return await self._stream.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            self._hung_up()
            raise

    async def aclose(self) -> None:
        await self._stream.aclose()
