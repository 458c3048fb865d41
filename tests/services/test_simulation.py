import logging

from tests.durability.simulation.episode import simulate


async def test_no_promise_is_broken_on_postgres(store, caplog):
    caplog.set_level(logging.CRITICAL, "synaptum")
    for seed in range(200, 210):
        await simulate(seed, store)
