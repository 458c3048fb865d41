"""Trees and compacted histories, from real runs."""

import re

import pytest

from synaptum import MemoryCheckpointer, ModelStep
from synaptum.reports.html import fragment
from synaptum.reports.timeline import Wording, timeline
from tests.reports.scenes import claim, compacted
from tests.reports.test_html import Parsed
from tests.support import Bank

ENGLISH = Wording("en")


async def test_a_childs_steps_follow_its_delegation():
    entries = timeline(await claim(MemoryCheckpointer(), Bank()), ENGLISH)
    assert [(e.address, e.note) for e in entries if not e.step_id.endswith("model")] == [
        ("", ""),
        ("000001-delegate", ""),
        ("000001-delegate/000001-tool", ""),
        ("000002-delegate", ""),
        ("000002-delegate/000001-delegate", ""),
        ("000002-delegate/000001-delegate/000001-tool", ""),
        ("000003-delegate", "remote"),
        ("000004-delegate", "waiting"),
        ("000004-delegate/000001-tool", "waiting for a decision"),
    ]


async def test_a_tree_is_drawn_nested_with_only_its_question_open():
    html = fragment(await claim(MemoryCheckpointer(), Bank()))
    view = Parsed(html)
    assert view.values("aria-label")[-4:] == ["orders", "fraud", "orders", "payer"]
    assert len(view.values("id")) == len(set(view.values("id")))
    assert re.findall(r'<details open[^>]*>.*?id="(.*?)"', html) == [
        "run-000004-delegate-000001-tool-1"
    ]
    assert "1 turn\n5 delegations" in view.text and "Remote task\ntask-1" in view.text
    assert "<title>Turn 2" not in html


@pytest.mark.parametrize("told", [True, False])
async def test_a_summary_is_no_turn_and_breaks_no_prefix(told):
    run = await compacted(30, 2000, told=told)
    notes = {(entry.kind, re.sub(r"[\d,]+", "N", entry.note)) for entry in timeline(run, ENGLISH)}
    assert notes >= {("summary", "summary of N characters"), ("model", "history rewritten")}
    assert ("model", "prefix rewritten") not in notes
    assert ("model", "N results shortened" if told else "failed") in notes
    html = fragment(run)
    summaries = sum(isinstance(step, ModelStep) and step.summary for step in run.steps)
    assert f"30 turns\n{summaries} summaries" in Parsed(html).text
    assert re.findall(r"<title>Turn (\d+)", html) == [str(n + 1) for n in range(30)] * 2


async def test_the_view_of_a_compacted_run_is_linear():
    short, long = [fragment(await compacted(turns, 2000)) for turns in (40, 160)]
    assert len(long) < 4.4 * len(short)
