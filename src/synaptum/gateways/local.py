"""The gateway that calls a real model and runs tools in this process."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import Protocol

from synaptum.gateways.base import RunsTools
from synaptum.tools.tool import AnyTool
from synaptum.values.deltas import Delta
from synaptum.values.errors import ConfigurationError
from synaptum.values.requests import ModelContext, Request, Response


class Provider(Protocol):
    """One model protocol. Each method makes one attempt; the runtime does the retrying."""

    @property
    def model(self) -> str | None: ...

    async def complete(self, request: Request, ctx: ModelContext) -> Response: ...

    def stream(self, request: Request, ctx: ModelContext) -> AsyncIterator[Delta | Response]: ...


class LocalGateway(RunsTools):
    """Calls a provider from `synaptum.providers`, and runs tools in this process.

    Args:
        model: The provider.
        tools: Stand-ins for the agent's tools with the same names. By default its own are run.
        fallback: A provider to try for a turn when the first one's retries are used up.
    """

    def __init__(
        self, model: Provider, *, tools: Iterable[AnyTool] = (), fallback: Provider | None = None
    ) -> None:
        super().__init__(tools)
        for provider in (model, fallback or model):
            if not hasattr(provider, "complete"):
                raise ConfigurationError(
                    f"LocalGateway takes a provider, not {provider!r}. Make one with a class of "
                    "synaptum.providers, such as OpenAIChat('my-model', base_url=...)."
                )
        if fallback is not None and not fallback.model:
            raise ConfigurationError("The fallback provider names no model. Give it one.")
        self._first, self._second = model, fallback or model
        self.model = model.model
        self.fallback = fallback.model if fallback else None

    async def invoke_model(self, request: Request, ctx: ModelContext) -> Response:
        return await (self._second if ctx.fallback else self._first).complete(request, ctx)

    def stream_model(self, request: Request, ctx: ModelContext) -> AsyncIterator[Delta | Response]:
        return (self._second if ctx.fallback else self._first).stream(request, ctx)
