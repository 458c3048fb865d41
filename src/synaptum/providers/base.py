"""One attempt at a model call, the same for every protocol, streamed or not.

Retries, fallback and judging the answer belong to the engine, which can journal them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import ClassVar, Generic
from urllib.parse import SplitResult

import msgspec

from synaptum.providers.failures import advise
from synaptum.providers.http.endpoint import Endpoint, Exchange
from synaptum.providers.reading import Reading
from synaptum.providers.replies import Reply
from synaptum.providers.settings import (
    CONNECT_TIMEOUT,
    READ_TIMEOUT,
    check_key,
    parse_url,
    tidy,
    variable,
)
from synaptum.providers.symptoms import warn_of_call_in_text, warn_of_dropped_input
from synaptum.providers.transcripts import T, Transcripts
from synaptum.values.deltas import Delta
from synaptum.values.errors import ProviderError
from synaptum.values.requests import ModelContext, Request, Response


class Provider(ABC, Generic[T]):
    """A model behind an HTTP API. It connects on first use and needs no closing.

    Attributes:
        model: The model to ask when a request names none.
    """

    def __init__(self, model: str | None, endpoint: Endpoint, transcript: type[T]) -> None:
        self.model = tidy(model)
        self._endpoint = endpoint
        host = endpoint.origin.host
        self._transcripts = Transcripts(lambda request: transcript(host, request))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.model!r} at {self._endpoint.shown}>"

    async def complete(self, request: Request, ctx: ModelContext) -> Response:
        """Ask the model once.

        Raises:
            ContextOverflow: The request does not fit the model's window.
            ProviderError: The attempt failed. `retryable` says whether another may succeed.
            ConfigurationError: The request holds something that the protocol cannot carry.
        """
        *_, response = [item async for item in self._attempt(request, ctx, stream=False)]
        assert isinstance(response, Response)
        return response

    def stream(self, request: Request, ctx: ModelContext) -> AsyncGenerator[Delta | Response, None]:
        """Ask as `complete` does, yielding deltas and then the response.

        Closing the generator closes the connection, which is how a server is told to stop.
        """
        return self._attempt(request, ctx, stream=True)

    @abstractmethod
    def _body(self, request: Request, transcript: T, stream: bool) -> bytes: ...

    @abstractmethod
    async def _post(self, body: bytes, ctx: ModelContext) -> Exchange: ...

    @abstractmethod
    def _reply(self, request: Request, transcript: T) -> Reply: ...

    def _review(self, error: ProviderError, request: Request, ctx: ModelContext) -> None:
        """Add to an error what the provider knows and the server does not."""
        if error.status in (400, 404, 422) and not request.model and "model" in str(error).lower():
            advise(error, "No model was named: pass one to the provider, or set SYNAPTUM_MODEL.")

    async def _attempt(
        self, request: Request, ctx: ModelContext, stream: bool
    ) -> AsyncGenerator[Delta | Response, None]:
        request = msgspec.structs.replace(request, model=request.model or self.model)
        transcript = self._transcripts.take(request)
        try:
            reply = self._reply(request, transcript)
            async with await self._post(self._body(request, transcript, stream), ctx) as exchange:
                async for deltas in Reading(exchange, reply):
                    for delta in deltas:
                        yield delta
                response = reply.response(exchange.request_id)
        except ProviderError as error:
            self._review(error, request, ctx)
            raise
        finally:
            self._transcripts.keep(request, transcript)
        warn_of_call_in_text(response)
        if response.usage.input is not None:
            warn_of_dropped_input(request, transcript.input_tokens, response.usage.input)
            transcript.input_tokens = response.usage.input
        yield response


class KeyedProvider(Provider[T]):
    """A provider of a vendor's protocol, which other servers speak too, with a fixed API key."""

    _vendor_url: ClassVar[str]
    _vendor_key: ClassVar[str]
    _route: ClassVar[str]
    _transcript: type[T]

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        connect_timeout: float = CONNECT_TIMEOUT,
        read_timeout: float = READ_TIMEOUT,
        total_timeout: float | None = None,
    ) -> None:
        """Check the settings. Nothing connects yet.

        Args:
            model: The model to ask when the agent names none.
            base_url: Where the API is, usually ending in `/v1`. By default, the vendor's own.
            api_key: The key, if the server wants one. For the vendor's own server, and no other,
                the default is its usual variable: `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`.
            connect_timeout: The seconds to wait for a connection.
            read_timeout: The seconds that the server may stay silent.
            total_timeout: The seconds that a whole reply may take, however steadily it arrives.
                By default an hour, or `read_timeout` if that is longer.
        """
        vendor = parse_url(self._vendor_url)
        base = vendor if base_url is None else parse_url(base_url)
        self._is_vendor = (base.scheme, base.hostname) == (vendor.scheme, vendor.hostname)
        self._key = check_key(api_key)
        if self._is_vendor and not self._key:
            self._key = check_key(variable(self._vendor_key), self._vendor_key)
        endpoint = Endpoint(self._url(base), connect_timeout, read_timeout, total_timeout)
        super().__init__(model, endpoint, self._transcript)

    def _url(self, base: SplitResult) -> SplitResult:
        return base._replace(path=base.path.removesuffix(self._route) + self._route)

    def _headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._key}"} if self._key else {}

    async def _post(self, body: bytes, ctx: ModelContext) -> Exchange:
        headers = {"content-type": "application/json", **self._headers()}
        return await self._endpoint.post(body, headers, [self._key] if self._key else [])

    def _review(self, error: ProviderError, request: Request, ctx: ModelContext) -> None:
        super()._review(error, request, ctx)
        if error.status == 401:
            fault = "The API key was refused" if self._key else "No API key was sent"
            advise(error, f"{fault}: pass api_key to the provider, or set SYNAPTUM_API_KEY.")
        elif error.status in (404, 405):
            url = self._endpoint.shown
            fault = "the model's name" if "/v1" in url else "whether the base URL lacks /v1"
            advise(error, f"The request went to {url}. Check {fault}, and the protocol.")
