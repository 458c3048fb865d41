"""The gateway that the environment names."""

from __future__ import annotations

from synaptum.gateways.local import LocalGateway


def gateway_from_environment() -> LocalGateway | None:
    # Imported here so that a program that names its gateway does not load every provider.
    from synaptum.providers.environment import provider_from_environment

    provider = provider_from_environment()
    return None if provider is None else LocalGateway(provider)
