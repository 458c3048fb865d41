import os
from pathlib import Path

import pytest

from synaptum import PostgresCheckpointer
from tests.services import servers

HERE = Path(__file__).parent


def pytest_collection_modifyitems(items):
    if not os.environ.get("WITH_SERVICES"):
        skip = pytest.mark.skip(reason="needs PostgreSQL and Temporal: run `nox -s services`")
        for item in items:
            if HERE in item.path.parents:
                item.add_marker(skip)


@pytest.fixture(autouse=True)
def no_servers_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PG", "TEMPORAL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pooler(postgres):
    try:
        servers.find("pgbouncer")
    except FileNotFoundError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    with servers.Pooler(postgres) as server:
        yield server


@pytest.fixture(scope="session")
def temporal_server():
    with servers.Temporal() as server:
        yield server


@pytest.fixture
def temporal(temporal_server, no_servers_from_outside, monkeypatch):
    """A namespace with no workflow in it."""
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", temporal_server.new_namespace())
    return temporal_server


@pytest.fixture
def dsn(postgres):
    """A database with no store in it."""
    servers.sql(postgres.dsn(), "DROP SCHEMA IF EXISTS synaptum CASCADE")
    return postgres.dsn()


@pytest.fixture
async def store(dsn):
    async with PostgresCheckpointer(dsn, lease=600) as opened:
        yield opened
