"""The gateway of a session that was given none.

Providers are imported late, so that a program that names its gateway does not load them all.
"""

from __future__ import annotations

from synaptum.gateways.local import LocalGateway
from synaptum.values.vendors import no_model


def gateway_from_environment(model: str | None = None) -> LocalGateway | None:
    """The model that the environment names or, failing that, the one that an agent names.

    Args:
        model: The agent's `model`, if it has one.
    """
    from synaptum.providers.environment import provider_from_environment

    provider = provider_from_environment(model)
    return None if provider is None else LocalGateway(provider)


def default_gateway(model: str | None, needs_model: bool = True) -> LocalGateway:
    """The gateway that a session gets when it is given none.

    Args:
        model: The agent's `model`, if it has one.
        needs_model: False for a workflow, whose agents may each name a vendor's model.

    Raises:
        ConfigurationError: There is no model, or a setting that it needs is missing.
    """
    from synaptum.providers.prefixes import ByPrefix

    gateway = gateway_from_environment(model)
    if gateway is None and needs_model:
        raise no_model(model)
    return gateway or LocalGateway(ByPrefix(None))
