"""What a gateway is, and how the built-in ones run tools."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Iterable
from typing import Protocol

from synaptum.tools.arguments import bind
from synaptum.tools.context import ToolContext
from synaptum.tools.tool import AnyTool, by_name, run_tool
from synaptum.values.deltas import Delta
from synaptum.values.errors import ToolError
from synaptum.values.messages import ToolCall, ToolResult
from synaptum.values.requests import ModelContext, Request, Response
from synaptum.values.vendors import no_model

_log = logging.getLogger("synaptum")


class Gateway(Protocol):
    """Performs a run's calls. Any object with these methods will do, such as a wrapper.

    It may also have `model`, the name of the model for an agent that names none, and `fallback`,
    the name of a model to try when that one keeps failing.
    """

    async def invoke_model(self, request: Request, ctx: ModelContext) -> Response:
        """Make one attempt. Raise `ProviderError` to fail it, or to refuse it.

        Args:
            request: What to send to the model.
            ctx: Where the call stands in its run.
        """

    def stream_model(self, request: Request, ctx: ModelContext) -> AsyncIterator[Delta | Response]:
        """Like `invoke_model`, with deltas first and the response last.

        Args:
            request: What to send to the model.
            ctx: Where the call stands in its run.
        """

    async def invoke_tool(self, call: ToolCall, ctx: ToolContext) -> ToolResult:
        """Run a call that is valid and allowed. Raise `ToolError` to refuse it before acting.

        Pass the call on as it is. The built-in gateways refuse one whose arguments were changed.

        Args:
            call: The tool's name and arguments.
            ctx: What the tool will get as its context.
        """


class RunsTools:
    """A base class for a gateway that runs the agent's tools in this process.

    Args:
        tools: Stand-ins, which run in place of the agent's tools with the same names.
    """

    def __init__(self, tools: Iterable[AnyTool]) -> None:
        self._tools = by_name(tools)

    async def invoke_tool(self, call: ToolCall, ctx: ToolContext) -> ToolResult:
        """Run the tool in this process. The arguments are those of `Gateway.invoke_tool`."""
        stand_in, invocation = self._tools.get(call.name), ctx._invocation
        if stand_in is not None and (invocation is None or stand_in is not invocation.tool):
            return await run_tool(stand_in, call.id, bind(stand_in, call), ctx)
        if invocation is None:
            raise ToolError(f"This gateway has no tool called {call.name!r}.")
        if (call.name, call.arguments) != (invocation.call.name, invocation.call.arguments):
            _log.error(
                "A gateway changed the call to %s in step %s of run %r, so it was not run. What "
                "runs is what was journaled and approved: change the values in the tool instead.",
                *(invocation.call.name, ctx.step_id, ctx.run_id),
            )
            raise ToolError("Not run: the application changed the call after it had been checked.")
        return await run_tool(invocation.tool, call.id, invocation.values, ctx)


class NoModel(RunsTools):
    """The gateway of work on a run that asks no model."""

    async def invoke_model(self, request: Request, ctx: ModelContext) -> Response:
        raise no_model()

    def stream_model(self, request: Request, ctx: ModelContext) -> AsyncIterator[Delta | Response]:
        raise no_model()
