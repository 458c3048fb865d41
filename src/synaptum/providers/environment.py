"""The provider that the environment names."""

from __future__ import annotations

import logging
from functools import lru_cache
from typing import Any

from synaptum.providers import Anthropic, Axonium, OpenAIChat, OpenAIResponses
from synaptum.providers.axonium.provider import DEFAULT_URL
from synaptum.providers.base import KeyedProvider, Provider
from synaptum.providers.settings import check_key, parse_url, variable
from synaptum.values.errors import ConfigurationError

_PROTOCOLS: dict[str, type[KeyedProvider[Any]]] = {
    "chat": OpenAIChat,
    "responses": OpenAIResponses,
    "anthropic": Anthropic,
}
_VARIABLES = (
    "SYNAPTUM_BASE_URL",
    "SYNAPTUM_MODEL",
    "SYNAPTUM_API_KEY",
    "SYNAPTUM_PROTOCOL",
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "AXONIUM_CLIENT_ID",
    "AXONIUM_CLIENT_SECRET",
    "AXONIUM_GATEWAY_BASE_URL",
    "AXONIUM_SCOPE",
    "AXONIUM_CA_BUNDLE",
)


def provider_from_environment() -> Provider[Any] | None:
    """Axonium if `AXONIUM_CLIENT_ID` is set, else the server at `SYNAPTUM_BASE_URL`, else `None`.

    The same settings give the same provider, so an Axonium token serves many runs.

    Raises:
        ConfigurationError: A variable is missing or cannot be used.
    """
    return _provider(tuple(map(variable, _VARIABLES)))


@lru_cache(maxsize=8)
def _provider(values: tuple[str | None, ...]) -> Provider[Any] | None:
    settings = {name: value for name, value in zip(_VARIABLES, values, strict=True) if value}
    if "AXONIUM_CLIENT_ID" in settings:
        return _axonium(settings)
    if "SYNAPTUM_BASE_URL" in settings:
        return _keyed(settings)
    if unused := [name for name in settings if name.startswith("SYNAPTUM_")]:
        logging.getLogger("synaptum").warning(
            "%s is set but SYNAPTUM_BASE_URL is not, so no real model is used.", unused[0]
        )
    return None


def _keyed(settings: dict[str, str]) -> Provider[Any]:
    protocol = settings.get("SYNAPTUM_PROTOCOL", "chat")
    if protocol.lower() not in _PROTOCOLS:
        raise ConfigurationError(
            f"SYNAPTUM_PROTOCOL is {protocol!r}. Set it to chat, responses or anthropic, "
            "or unset it for chat."
        )
    return _PROTOCOLS[protocol.lower()](
        settings.get("SYNAPTUM_MODEL"),
        base_url=parse_url(settings["SYNAPTUM_BASE_URL"], "SYNAPTUM_BASE_URL").geturl(),
        api_key=check_key(settings.get("SYNAPTUM_API_KEY"), "SYNAPTUM_API_KEY"),
    )


def _axonium(settings: dict[str, str]) -> Axonium:
    if "AXONIUM_CLIENT_SECRET" not in settings:
        raise ConfigurationError(
            "AXONIUM_CLIENT_ID is set but AXONIUM_CLIENT_SECRET is not. Set the secret, or unset "
            "AXONIUM_CLIENT_ID to use another model."
        )
    url = settings.get("AXONIUM_GATEWAY_BASE_URL", DEFAULT_URL)
    return Axonium(
        settings.get("SYNAPTUM_MODEL"),
        client_id=settings["AXONIUM_CLIENT_ID"],
        client_secret=settings["AXONIUM_CLIENT_SECRET"],
        base_url=parse_url(url, "AXONIUM_GATEWAY_BASE_URL").geturl(),
        scope=settings.get("AXONIUM_SCOPE"),
        ca_bundle=settings.get("AXONIUM_CA_BUNDLE"),
    )
