"""The provider that the environment names."""

from __future__ import annotations

import logging
from functools import lru_cache
from typing import Any

from synaptum.providers import Axonium
from synaptum.providers.axonium.provider import DEFAULT_URL
from synaptum.providers.base import Provider
from synaptum.providers.prefixes import PROTOCOLS, ByPrefix
from synaptum.providers.settings import check_key, parse_url, variable
from synaptum.values.errors import ConfigurationError
from synaptum.values.vendors import split_model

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


def provider_from_environment(model: str | None = None) -> Provider[Any] | ByPrefix | None:
    """Axonium if `AXONIUM_CLIENT_ID` is set, else the server at `SYNAPTUM_BASE_URL`, else the
    vendor that `SYNAPTUM_MODEL` or an agent's `model` starts with, else `None`.

    The same settings give the same provider, so an Axonium token serves many runs.

    Raises:
        ConfigurationError: A variable is missing or cannot be used.
    """
    values = tuple(map(variable, _VARIABLES))
    if server := _server(values):
        return server
    for default in (variable("SYNAPTUM_MODEL"), model):
        if split_model(default)[0]:
            provider = ByPrefix(default)
            provider.resolve(model)  # A missing key is reported before anything is journaled.
            return provider
    _warn_of_unused(values)
    return None


def _settings(values: tuple[str | None, ...]) -> dict[str, str]:
    return {name: value for name, value in zip(_VARIABLES, values, strict=True) if value}


@lru_cache(maxsize=8)
def _server(values: tuple[str | None, ...]) -> Provider[Any] | None:
    settings = _settings(values)
    if "AXONIUM_CLIENT_ID" in settings:
        return _axonium(settings)
    return _keyed(settings) if "SYNAPTUM_BASE_URL" in settings else None


@lru_cache(maxsize=8)  # Once is enough.
def _warn_of_unused(values: tuple[str | None, ...]) -> None:
    if unused := [name for name in _settings(values) if name.startswith("SYNAPTUM_")]:
        logging.getLogger("synaptum").warning(
            "%s is set but SYNAPTUM_BASE_URL is not, so no real model is used. Set that too, or "
            "start SYNAPTUM_MODEL with a vendor, as in openai:gpt-5.",
            unused[0],
        )


def _keyed(settings: dict[str, str]) -> Provider[Any]:
    protocol = settings.get("SYNAPTUM_PROTOCOL", "chat")
    if protocol.lower() not in PROTOCOLS:
        raise ConfigurationError(
            f"SYNAPTUM_PROTOCOL is {protocol!r}. Set it to chat, responses or anthropic, "
            "or unset it for chat."
        )
    return PROTOCOLS[protocol.lower()](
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
