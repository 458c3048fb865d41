"""The Axonium provider."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

from synaptum.providers.attachments import IMAGES
from synaptum.providers.axonium.failures import axonium_failure
from synaptum.providers.axonium.tokens import Tokens
from synaptum.providers.base import Provider
from synaptum.providers.bodies import encode_body
from synaptum.providers.chat.provider import chat_fields
from synaptum.providers.chat.reply import ChatReply
from synaptum.providers.chat.transcript import ChatTranscript
from synaptum.providers.failures import advise
from synaptum.providers.http.endpoint import Endpoint, Exchange
from synaptum.providers.loose import Json
from synaptum.providers.settings import CONNECT_TIMEOUT, READ_TIMEOUT, parse_url, tidy
from synaptum.values.errors import ConfigurationError, ProviderError
from synaptum.values.messages import Part, Reasoning
from synaptum.values.requests import ModelContext, Request
from synaptum.values.vendors import UNKNOWN

DEFAULT_URL = "http://127.0.0.1:8020"


class AxoniumTranscript(ChatTranscript):
    carried = IMAGES

    def _add_assistant(self, parts: list[Part], fields: Json) -> None:
        # The gateway takes reasoning under this name only, and only when there is some.
        reasoned = any(isinstance(part, Reasoning) for part in parts)
        super()._add_assistant(parts, {"reasoning_field": "reasoning_content"} if reasoned else {})


class Axonium(Provider[AxoniumTranscript]):
    """An Axonium gateway, where even a call that a crash interrupted is billed only once.

    Each step has an idempotency key, so the gateway answers a repeated call from its records.

    Args:
        model: The model to ask when the agent names none.
        client_id: The OAuth2 client.
        client_secret: Its secret.
        base_url: Where the gateway is.
        scope: The scopes to ask for, separated by spaces. By default, all that the client has.
        ca_bundle: A PEM file with the certificate authority of a private gateway.
        connect_timeout: The seconds to wait for a connection.
        read_timeout: The seconds that the gateway may stay silent.
        total_timeout: The seconds that a whole reply may take, however steadily it arrives.
            By default an hour, or `read_timeout` if that is longer.
        headers: More headers to send with every request.
    """

    _maker = "axonium"

    def __init__(
        self,
        model: str | None = None,
        *,
        client_id: str,
        client_secret: str,
        base_url: str = DEFAULT_URL,
        scope: str | None = None,
        ca_bundle: str | None = None,
        connect_timeout: float = CONNECT_TIMEOUT,
        read_timeout: float = READ_TIMEOUT,
        total_timeout: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        client, secret = tidy(client_id), tidy(client_secret)
        if not (client and secret):
            raise ConfigurationError("Axonium needs both a client_id and a client_secret.")
        base = parse_url(base_url)

        def endpoint(route: str) -> Endpoint:
            url = base._replace(path=base.path.removesuffix("/v1") + route)
            timeouts = connect_timeout, read_timeout, total_timeout
            return Endpoint(
                url, *timeouts, headers=headers, ca_bundle=ca_bundle, classify=axonium_failure
            )

        super().__init__(model, endpoint("/v1/chat/completions"), AxoniumTranscript, UNKNOWN)
        self._secret = secret
        self._tokens = Tokens(endpoint("/oauth2/token"), client, secret, tidy(scope))

    def _body(self, request: Request, transcript: AxoniumTranscript, stream: bool) -> bytes:
        fields = chat_fields(request, transcript, stream, self._vendor)
        return encode_body(fields, request.sampling, "messages", transcript.items)

    def _reply(self, request: Request, transcript: AxoniumTranscript) -> ChatReply:
        return ChatReply(transcript.origin())

    async def _post(self, body: bytes, ctx: ModelContext) -> Exchange:
        headers = {"content-type": "application/json"}
        if ctx.idempotency_key:
            # The gateway refuses a key that it has seen with another body.
            digest = hashlib.sha256(ctx.idempotency_key.encode(errors="replace") + b"\0")
            digest.update(body)
            headers["idempotency-key"] = digest.hexdigest()
        token = await self._tokens.get()
        try:
            return await self._post_as(token, body, headers)
        except ProviderError as error:
            if error.status != 401:
                raise
        return await self._post_as(await self._tokens.get(refused=token), body, headers)

    async def _post_as(self, token: str, body: bytes, headers: dict[str, str]) -> Exchange:
        headers = headers | {"authorization": f"Bearer {token}"}
        return await self._endpoint.post(body, headers, [token, self._secret])

    def _review(self, error: ProviderError, request: Request, ctx: ModelContext) -> None:
        super()._review(error, request, ctx)
        if (error.code == "timeout" or error.status == 504) and not ctx.idempotency_key:
            # The model may still be writing, and without a key it would be paid for twice.
            error.retryable = False
        elif error.status == 401:
            advise(error, "Check AXONIUM_CLIENT_ID and AXONIUM_CLIENT_SECRET.")
        elif error.status == 403 or error.code == "invalid_scope":
            advise(error, "The scopes needed are inference:read or inference:stream, and model:ID.")
        elif error.status == 404:
            advise(error, f"The gateway was looked for at {self._endpoint.shown}. Check its URL.")
