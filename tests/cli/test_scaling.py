"""What `worker` and `submit` refuse before they reach a server. tests/services has the rest."""

import sys

import pytest

MODULE = "from synaptum import Agent\nbilling = Agent('billing')\n"


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("", "desk", "is not MODULE:NAME"),
        ("", "desk.py:billing", "write billing:agents"),
        ("", "absent:billing", "There is no module 'absent'"),
        ("", "desk:biling", "Did you mean 'billing'?"),
        ("", "desk:team", "Its agents are billing"),
        ("import absent", "desk:billing", "No module named 'absent'"),
        ("team = [billing, 3]", "desk:team", "needs an Agent or a list"),
        ("team = [billing, billing]", "desk:team", "2 agents are named 'billing'"),
        ("def make_session(run_id): ...", "desk:billing", "a function of a run id and a store"),
        ("", "desk:billing", "has no model to talk to"),
    ],
)
async def test_a_worker_that_could_run_nothing_says_why(
    cli, db, tmp_path, monkeypatch, source, target, words
):
    (tmp_path / "desk.py").write_text(MODULE + source)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("signal.signal", lambda *_: None)  # It only works on the main thread.
    try:
        outcome = await cli("worker", target)
    finally:
        sys.modules.pop("desk", None)
    assert outcome.code == 1 and words in outcome.err


@pytest.mark.parametrize("arguments", [[], ["Hello.", "--follow-up"]])
async def test_going_on_with_a_run_needs_its_id(cli, db, arguments):
    assert "--id" in (await cli("submit", "billing", *arguments)).error()
