"""OAuth2 access tokens from client credentials, renewed before they expire."""

from __future__ import annotations

import asyncio
import copy
import time
from urllib.parse import urlencode

from synaptum.providers.http.endpoint import Endpoint
from synaptum.providers.loose import count, load, mapping, string
from synaptum.values.errors import ProviderError

_ASSUMED_LIFE = 300


class Tokens:
    """One client's token. Calls that need a new one at the same time share a single request."""

    def __init__(self, endpoint: Endpoint, client_id: str, secret: str, scope: str | None) -> None:
        self._endpoint = endpoint
        self._secret = secret
        form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}
        self._form = urlencode(form | ({"scope": scope} if scope else {})).encode()
        self._token = ""
        self._renew_at = 0.0
        self._failure: ProviderError | None = None
        self._lock: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def get(self, refused: str | None = None) -> str:
        """A token that is still good, other than the one that the gateway has just `refused`."""
        if refused == self._token:
            self._token = ""
        earlier_failure = self._failure
        async with self._loop_lock():
            if self._token and time.monotonic() < self._renew_at:
                return self._token
            if self._failure and self._failure is not earlier_failure:
                # It failed while this call waited. Trying in turn would add up their timeouts.
                raise copy.copy(self._failure)
            try:
                await self._renew()
            except ProviderError as error:
                self._failure = copy.copy(error)
                raise
            return self._token

    def _loop_lock(self) -> asyncio.Lock:
        loop, current = asyncio.get_running_loop(), self._lock
        if current is None or current[0] is not loop:
            current = self._lock = loop, asyncio.Lock()
        return current[1]

    async def _renew(self) -> None:
        asked_at = time.monotonic()
        headers = {"content-type": "application/x-www-form-urlencoded"}
        async with await self._endpoint.post(self._form, headers, [self._secret]) as exchange:
            grant = _grant(await exchange.read_all())
        token = string(grant.get("access_token"))
        if not (token and token.isascii() and token.isprintable() and token == token.strip()):
            raise ProviderError(
                f"{self._endpoint.shown} answered without a usable access token. Check that "
                "AXONIUM_GATEWAY_BASE_URL names the gateway."
            )
        life = count(grant.get("expires_in")) or _ASSUMED_LIFE
        self._token = token
        # With 30 s to spare, but never so early that a short-lived token is not used at all.
        self._renew_at = asked_at + max(life / 2, min(life * 0.8, life - 30))


def _grant(body: bytes) -> dict[str, object]:
    try:
        return mapping(load(body))
    except ProviderError:
        # That error quotes the body, which may hold a token.
        return {}
