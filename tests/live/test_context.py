"""Overflow and the cache, on a real server. The overflow needs a window under 6,000 tokens."""

import itertools

import pytest

from synaptum import Agent, Limits, Sampling, Session, economy, tool

QUESTION = "How many lines does README.md have?"


async def figures_of(**settings):
    session = Session()
    await Agent(
        "reader", sampling=Sampling(max_tokens=1000), limits=Limits(max_steps=4), **settings
    ).run(QUESTION, session=session)
    figures = economy(await session.checkpointer.load(session.run_id))
    print(f"\n{figures.details()}")
    return figures


def counter(padding=""):
    """Only the first result is padded: a weak model that sees a cut one tends to ask again."""
    paddings = iter([padding])

    @tool(idempotent=True)
    async def count_lines(path: str) -> str:
        """Count the lines of a file."""
        return f"{path}: 237 lines{next(paddings, '')}"

    return count_lines


async def test_a_run_survives_a_real_overflow():
    figures = await figures_of(tools=[counter("\nREADME.md: 237 lines" * 700)])
    if not figures.failed_attempts:
        pytest.skip("This model's window took the whole result, so nothing overflowed.")
    assert all("ContextOverflow" in error for _, error in figures.failed_attempts)
    assert figures.turns >= 2 and figures.rows[-1].chars < 14_000


async def test_a_clock_in_the_instructions_ruins_real_cache_hits():
    clock = itertools.count(10)
    steady = await figures_of(tools=[counter()], instructions="It is 03:20.")
    ticking = await figures_of(tools=[counter()], instructions=lambda: f"It is 03:{next(clock)}.")
    assert ticking.cache_breaks[0].cause == "instructions" and not steady.prefix_rewrites
    assert ticking.rows[1].usage.cache_read < steady.rows[1].usage.cache_read / 2
