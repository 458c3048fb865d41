import pytest

from tests.providers.axonium_gateway import Gateway
from tests.providers.server import Server


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def gateway():
    with Gateway() as running:
        yield running


@pytest.fixture(params=[False, True], ids=["one-read", "bytewise"])
def bytewise(request):
    return request.param
