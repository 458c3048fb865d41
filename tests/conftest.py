import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from synaptum import MemoryCheckpointer, SqliteCheckpointer
from synaptum.testing import FakeClock
from synaptum.values.vendors import VENDORS

_VENDORS_VARIABLES = {
    name for vendor in VENDORS.values() for name in (*vendor.key_variables, vendor.url_variable)
}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts background jobs deaf to Ctrl-C, and the processes that we interrupt would be too.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_settings_from_outside(request, monkeypatch):
    """A developer's own model and language must not reach the tests, except the live ones."""
    if "live" not in request.path.parts:
        for name in list(os.environ):
            if name.startswith(("SYNAPTUM_", "AXONIUM_")) or name in _VENDORS_VARIABLES:
                monkeypatch.delenv(name)


@pytest.fixture(params=["memory", "sqlite"])
async def store(request, tmp_path):
    kinds = {"memory": MemoryCheckpointer, "sqlite": lambda: SqliteCheckpointer(tmp_path / "s.db")}
    async with kinds[request.param]() as opened:
        opened.clock = FakeClock()
        yield opened
