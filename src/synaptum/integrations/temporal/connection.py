"""Reaching Temporal, and saying so plainly when it cannot be reached."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from synaptum import ConfigurationError, SynaptumError

_DEFAULT_ADDRESS = "localhost:7233"


async def connect() -> Client:
    """Connect as Temporal's own tools do: by its variables, or else by its configuration file."""
    address = _DEFAULT_ADDRESS
    try:
        settings = ClientConfig.load_client_connect_config()
        address = settings.setdefault("target_host", address)
        return await Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        raise ConfigurationError(
            f"Temporal cannot be reached at {address}. Set TEMPORAL_ADDRESS to its host:port, or "
            f"start one with `temporal server start-dev`. Its client said: {error}"
        ) from error


@contextmanager
def explained(client: Client, consequence: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        address = client.service_client.config.target_host
        raise SynaptumError(
            f"Temporal at {address} did not take a request: {error.message.rstrip('.')}. "
            f"Check the server, TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE. {consequence}"
        ) from error
