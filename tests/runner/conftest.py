import pytest

from synaptum import Runner


@pytest.fixture
def kind():
    """tests/services runs the same tests with a `Fleet`."""
    return Runner


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr("synaptum.runner.runner.LOOK_EVERY", 0.005)
