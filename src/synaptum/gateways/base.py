"""What a gateway is, and how the built-in ones run tools."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import Protocol

from synaptum.tools.context import ToolContext
from synaptum.tools.tool import AnyTool, by_name, run_tool
from synaptum.values.deltas import Delta
from synaptum.values.errors import ToolError
from synaptum.values.messages import ToolCall, ToolResult
from synaptum.values.requests import ModelContext, Request, Response


class Gateway(Protocol):
    """Performs a run's calls. Any object with these methods will do, such as a wrapper.

    It may also have `model`, the name of the model for an agent that names none, and `fallback`,
    the name of a model to try when that one keeps failing.
    """

    async def invoke_model(self, request: Request, ctx: ModelContext) -> Response:
        """Make one attempt. Raise `ProviderError` to fail it, or to refuse it."""

    def stream_model(self, request: Request, ctx: ModelContext) -> AsyncIterator[Delta | Response]:
        """Like `invoke_model`, with deltas first and the response last."""

    async def invoke_tool(self, call: ToolCall, ctx: ToolContext) -> ToolResult:
        """Run a call that is valid and allowed. Raise `ToolError` to refuse it before acting."""


class RunsTools:
    """Runs the agent's own tools, or the stand-ins with their names that it was given."""

    def __init__(self, tools: Iterable[AnyTool]) -> None:
        self._tools = by_name(tools)

    async def invoke_tool(self, call: ToolCall, ctx: ToolContext) -> ToolResult:
        own = self._tools.get(call.name)
        if own is not None and (ctx._bound is None or own is not ctx._bound[0]):
            return await run_tool(own, call.id, own._parameters.bind(call.arguments), ctx)
        if ctx._bound is None:
            raise ToolError(f"This gateway has no tool called {call.name!r}.")
        return await run_tool(ctx._bound[0], call.id, ctx._bound[1], ctx)
