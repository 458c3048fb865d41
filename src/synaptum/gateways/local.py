"""The gateway that calls a real model and runs tools in this process."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import Protocol

from synaptum.gateways.base import RunsTools
from synaptum.tools.tool import AnyTool
from synaptum.values.deltas import Delta
from synaptum.values.errors import ConfigurationError
from synaptum.values.requests import ModelContext, Request, Response
from synaptum.values.vendors import Destination, split_model


class Provider(Protocol):
    """One model protocol. Each method makes one attempt; the runtime does the retrying."""

    @property
    def model(self) -> str | None: ...

    async def complete(self, request: Request, ctx: ModelContext) -> Response: ...

    def stream(self, request: Request, ctx: ModelContext) -> AsyncIterator[Delta | Response]: ...


class LocalGateway(RunsTools):
    """Calls a provider from `synaptum.providers`, and runs tools in this process.

    Args:
        model: The provider, or a model's name with its vendor, such as `"openai:gpt-5"`.
        tools: Stand-ins for the agent's tools with the same names. By default its own are run.
        fallback: Another, to try for a turn when the first one's retries are used up.
    """

    def __init__(
        self,
        model: Provider | str,
        *,
        tools: Iterable[AnyTool] = (),
        fallback: Provider | str | None = None,
    ) -> None:
        super().__init__(tools)
        first = _as_provider(model)
        second = None if fallback is None else _as_provider(fallback)
        if second is not None and not second.model:
            raise ConfigurationError("The fallback provider names no model. Give it one.")
        self._first, self._second = first, second or first
        self.model = first.model
        self.fallback = second.model if second else None

    def destination(self, model: str | None, is_fallback: bool = False) -> Destination:
        """The `provider` and `host` that a request for `model` would go to, if known.

        Args:
            model: The model that the request names, if any.
            is_fallback: Whether the request is for the fallback model.
        """
        find = getattr(self._second if is_fallback else self._first, "_destination", None)
        return find(model) if find else Destination()

    async def invoke_model(self, request: Request, ctx: ModelContext) -> Response:
        """Ask the provider once. The arguments are those of `Gateway.invoke_model`."""
        return await (self._second if ctx.fallback else self._first).complete(request, ctx)

    def stream_model(self, request: Request, ctx: ModelContext) -> AsyncIterator[Delta | Response]:
        """Ask the provider to stream. The arguments are those of `Gateway.stream_model`."""
        return (self._second if ctx.fallback else self._first).stream(request, ctx)


def _as_provider(given: Provider | str) -> Provider:
    if isinstance(given, str) and split_model(given)[0]:
        # Imported here so that a program with a scripted gateway does not load every provider.
        from synaptum.providers.prefixes import ByPrefix

        provider = ByPrefix(given)
        provider.resolve(given)  # A fallback's missing key must not wait for an outage to be seen.
        return provider
    if isinstance(given, str) or not hasattr(given, "complete"):
        raise ConfigurationError(
            f"LocalGateway takes a provider, not {given!r}. Make one with a class of "
            "synaptum.providers, such as OpenAIChat('my-model', base_url=...), or start the "
            "model's name with its vendor, as in 'openai:gpt-5'."
        )
    return given
