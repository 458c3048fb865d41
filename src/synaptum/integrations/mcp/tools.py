"""Making a `Tool` of each tool that a server lists."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
from mcp import types

from synaptum import ConfigurationError, Risk, Tool, ToolContext, ToolError, ToolResult, tool
from synaptum.extending import legal_name, require_number, without_faults
from synaptum.integrations.mcp.connection import Connection
from synaptum.integrations.mcp.results import tool_result
from synaptum.integrations.mcp.transports import Server, route_to


@asynccontextmanager
async def mcp_tools(
    server: Server,
    *,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    prefix: str = "",
    risk: Mapping[str, Risk] | None = None,
    idempotent: Mapping[str, bool] | None = None,
    timeout: float = 60.0,
) -> AsyncIterator[list[Tool[..., Any]]]:
    """Connect to a server for the length of an `async with`, and give its tools, sorted by name.

    A tool that the server calls neither read-only nor idempotent is `DESTRUCTIVE`, and is
    attempted once. If the server dies, the next call starts it, or connects, again.

    Args:
        server: A URL, for streamable HTTP, or a command as a list, to start it and use stdio.
        env: Variables for a command. Of yours, it gets only a few, such as `PATH` and `HOME`.
        headers: Sent with each request to a URL, such as `Authorization`.
        prefix: Put before each name, to keep apart the tools of two servers.
        risk: Overrules the server, by its own names for the tools.
        idempotent: Overrules the server likewise.
        timeout: The seconds that each call may take.

    Raises:
        ConfigurationError: The server cannot be reached, or has no tool that was named.
    """
    require_number("timeout", timeout, least=0.001, whole=False)
    if not isinstance(prefix, str):
        raise ConfigurationError(f'prefix is {prefix!r}. Give text, such as "crm_".')
    risks, repeatable = _by_tool("risk", risk, Risk), _by_tool("idempotent", idempotent, bool)
    connection = Connection(route_to(server, env, headers))
    try:
        listed = await _listed(connection)
        _require_known([*risks, *repeatable], listed)
        maker = _Maker(connection, prefix, risks, repeatable, timeout)
        yield [maker.tool(listed[name]) for name in sorted(listed)]
    finally:
        await connection.close()


@dataclass
class _Maker:
    connection: Connection
    prefix: str
    risks: Mapping[str, Risk]
    idempotent: Mapping[str, bool]
    timeout: float

    def tool(self, listed: types.Tool) -> Tool[..., Any]:
        hints = listed.annotations
        risk = self.risks.get(listed.name, _declared_risk(hints))
        repeatable = risk is Risk.READ or bool(hints and hints.idempotent_hint)

        async def call(ctx: ToolContext | None = None, /, **arguments: Any) -> ToolResult:
            report = ctx.progress if ctx else None
            return tool_result(await self.connection.call(listed.name, arguments, report))

        made = tool(
            call,
            name=legal_name(self.prefix + listed.name),
            description=listed.description or listed.title or "",
            parameters=without_faults(listed.input_schema),
            risk=risk,
            idempotent=self.idempotent.get(listed.name, repeatable),
            timeout=self.timeout,
        )
        # Our user cannot mend a server's schema, and the model is shown it as the server wrote it.
        return msgspec.structs.replace(made, parameters=listed.input_schema)


def _declared_risk(hints: types.ToolAnnotations | None) -> Risk:
    if hints and hints.read_only_hint:
        return Risk.READ
    if hints and hints.idempotent_hint and hints.destructive_hint is False:
        return Risk.WRITE
    return Risk.DESTRUCTIVE


async def _listed(connection: Connection) -> dict[str, types.Tool]:
    try:
        tools = await connection.list_tools()
    except ToolError as error:
        raise ConfigurationError(
            f"{str(error).rstrip('.')}. Check the command and its env, or the URL and its headers."
        ) from error.__cause__
    found: dict[str, types.Tool] = {}
    for each in tools:
        if found.setdefault(each.name, each) != each:
            raise ConfigurationError(
                f"The MCP server lists two different tools called {each.name!r}, so there is no "
                "telling which a call would run. Rename one of them in the server."
            )
    return found


def _by_tool(setting: str, given: object, kind: type) -> Mapping[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping) and all(isinstance(value, kind) for value in given.values()):
        return given
    raise ConfigurationError(
        f"{setting} is {given!r}. Give a dict from a tool's name to a {kind.__name__}."
    )


def _require_known(names: Iterable[str], listed: Collection[str]) -> None:
    """A misspelt name would leave a tool trusted when its user meant it not to be."""
    for name in names:
        if name not in listed:
            raise ConfigurationError(
                f"The MCP server has no tool called {name!r}. Use its own names, with no prefix: "
                f"{', '.join(sorted(listed)) or 'it has none'}."
            )
