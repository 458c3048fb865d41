import itertools

import msgspec

from synaptum import Agent, Session, Usage, economy
from synaptum.testing import FakeGateway, calls, says


async def report_of(*usages, **settings):
    replies = [msgspec.structs.replace(calls("x"), usage=usage) for usage in usages[:-1]]
    session = Session("r", FakeGateway(*replies, says("done", usage=usages[-1])))
    await Agent("a", **settings).run("go", session=session)
    return economy(await session.checkpointer.load("r"))


async def test_measured_figures():
    figures = await report_of(Usage(1000, 10, 0), Usage(3000, 10, 1000), Usage(6000, 10, 3000))
    assert figures.report().splitlines() == [
        "Run r · 3 turns",
        "  cache        40% of the input served from cache",
        "  growth       +2,500 input tokens per turn",
        "  prefix       stable for the whole run",
        "  total        input=10,000 output=30 cache=4,000",
    ]


async def test_unmeasured_is_not_zero_and_an_estimate_says_so():
    figures = await report_of(Usage(10, 1, 5), Usage(20, 1, estimated=True))
    assert figures.cache_ratio is None and "0%" not in figures.report()
    assert figures.report().endswith("input=30 output=2 cache=unmeasured (estimated)")


async def test_a_rewritten_prefix_in_spanish(monkeypatch):
    monkeypatch.setenv("SYNAPTUM_LANG", "es")
    clock = itertools.count()
    figures = await report_of(Usage(1000), Usage(3500), instructions=lambda: f"{next(clock)}")
    assert [each.step_id for each in figures.prefix_rewrites] == ["000002-model"]
    for phrase in ("+2.500 tokens", "de sistema: cambiaron", "entrada=4.500 salida=sin medir"):
        assert phrase in figures.report()
