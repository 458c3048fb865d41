"""Keeping in touch with a server, and telling a call that was not made from one that may have been.

Only the first kind is a `ToolError`. For the rest, the engine decides by the tool's risk.
"""

from __future__ import annotations

import asyncio
import logging
import math
from typing import Any

import anyio
import httpx2
from mcp import Client, ConnectionClosedError, SessionNotFoundError, types

from synaptum.integrations.mcp.transports import Route
from synaptum.values.errors import ToolError
from synaptum.values.text import describe_error

START_TIMEOUT = 60.0
_log = logging.getLogger("synaptum")


class Connection:
    """Connects when it is first used, and again after the server has died or forgotten us."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._links: list[_Link] = []
        self._closed = False

    async def list_tools(self) -> list[types.Tool]:
        return (await self._link()).tools

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        link = await self._link()
        try:
            return await link.client.call_tool(name, arguments)
        except SessionNotFoundError as error:
            link.hang_up()
            raise ToolError("Not run: the MCP server has restarted. Try again.") from error
        except ConnectionClosedError as error:
            if _never_left(error.__cause__):
                raise self._unreachable(error) from error
            raise

    async def close(self) -> None:
        self._closed = True
        for link in self._links:
            link.stop()
        if self._links:
            await asyncio.wait([link.task for link in self._links])

    async def _link(self) -> _Link:
        if self._closed:
            raise ToolError(
                "Not run: the connection to the MCP server is closed. Its tools work only inside "
                "their `async with mcp_tools(...)` block."
            )
        if not self._links or self._links[-1].is_over:
            for old in self._links:
                old.stop()
            self._links = [*(old for old in self._links if not old.task.done()), _Link(self._route)]
        link = self._links[-1]
        await link.settled.wait()
        if link.failure is not None:
            raise self._unreachable(link.failure) from link.failure
        return link

    def _unreachable(self, error: Exception) -> ToolError:
        where = self._route.label
        return ToolError(f"The MCP server ({where}) cannot be reached: {describe_error(error)}")


class _Link:
    """One session with a server.

    It has a task to itself. Otherwise the SDK's task groups would wrap the user's exceptions,
    `Suspended` among them, and cancel the user's code when the server fails.
    """

    client: Client
    tools: list[types.Tool]

    def __init__(self, route: Route) -> None:
        self.settled = asyncio.Event()
        self.failure: Exception | None = None
        self.is_over = False
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_TIMEOUT)
        self.task = asyncio.create_task(self._hold(route))

    def hang_up(self) -> None:
        self.is_over = True

    def stop(self) -> None:
        self._scope.cancel()

    async def _hold(self, route: Route) -> None:
        problem: Exception = TimeoutError(f"it was not ready within {START_TIMEOUT:g} s")
        try:
            with self._scope:
                # By the time that a result could fail a check, the effect has happened.
                self.client = Client(route.open(self.hang_up), validate_tool_results=False)
                async with self.client:
                    self.tools = await _every_tool(self.client)
                    self._scope.deadline = math.inf
                    self.settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            problem = error
            if self.settled.is_set():
                _log.warning("MCP server %s failed: %s", route.label, describe_error(error))
        finally:
            self.hang_up()
            if not self.settled.is_set():
                self.failure = problem
                self.settled.set()


async def _every_tool(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor: str | None = None
    seen: set[str | None] = set()
    while cursor not in seen:  # No cursor is the end, and so is one that comes round again.
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        cursor = page.next_cursor
    return tools


def _never_left(cause: BaseException | None) -> bool:
    """A GET that fails was resuming the answer to a call that did arrive."""
    unsent = (httpx2.ConnectError, httpx2.ConnectTimeout)
    return isinstance(cause, unsent) and cause.request.method == "POST"
