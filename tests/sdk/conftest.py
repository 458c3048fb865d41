"""Development checks against the vendors' own packages, on loopback only: `pytest tests/sdk`."""

import os

import pytest

from tests.providers.conftest import gateway, server

__all__ = ["gateway", "server"]


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    """The SDKs read addresses, proxies and telemetry from the environment and from `.env`."""
    for name in list(os.environ):
        if name.upper().startswith(("AXONIUM_", "OTEL_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AXONIUM_OTEL_ENABLED", "false")
    monkeypatch.chdir(tmp_path)
