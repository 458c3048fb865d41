"""Answering, steering, editing and rewinding from a shell."""

import asyncio
import logging
import shlex
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import pytest

from synaptum import Agent, RunCancelled, Session, Status
from synaptum.cli.terminal import prepared
from synaptum.testing import FakeGateway, calls
from tests.reports.conversations import Stalling, asking, chat, order
from tests.reports.scenes import payment, play
from tests.support import Bank, requests_of, results, until

STEP = ("r", "000001-tool")


@dataclass
class Address:
    street: str
    number: int


@pytest.mark.parametrize(
    ("kind", "typed", "expected"),
    [
        (str, "the red one", "the red one"),
        (str, "042", "042"),
        (str, "42", "42"),
        (str, "yes", "yes"),
        (str, '"Dune"', '"Dune"'),
        (str, "- first, then -a second", "- first, then -a second"),
        (int, " 42 ", 42),
        (int, "-5", -5),
        (float, "-2.5", -2.5),
        (bool, "Yes", True),
        (bool, "False", False),
        (int | None, "null", None),
        (Literal["red", "no"], "no", "no"),
        (Literal["red", "no"], '"red"', "red"),
        (Literal[1, 2], "2", 2),
        (Address, '{"street": "Ñu", "number": 4}', {"street": "Ñu", "number": 4}),
    ],
)
async def test_the_waits_schema_tells_how_to_read_an_answer(cli, db, kind, typed, expected):
    await asking(db, kind)
    for _ in ("once", "and again"):
        assert (await cli("answer", *STEP, typed, "--by", "me")).code == 0
    step = (run := await asking(db, kind)).steps[1]
    assert (step.answer, type(step.answer), step.answered_by) == (expected, type(expected), "me")
    assert run.status is Status.FINISHED


@pytest.mark.parametrize(
    ("kind", "typed", "cause"),
    [
        (int, "many", "'many' is not of type 'integer'"),
        (float, "2,5", "'2,5' is not of type 'number'"),
        (Literal["red", "blue"], "Red", "is not one of ['red', 'blue']"),
        (Address, "{street: Mayor}", "double quotes"),
        (Address, '{"street": "Mayor"}', "'number' is a required property"),
        (str, "--reason=x", "not an option"),
    ],
)
async def test_a_wrong_answer_is_explained_and_the_wait_stays(cli, db, kind, typed, cause):
    await asking(db, kind)
    assert cause in (await cli("answer", *STEP, typed)).error()
    assert (await db.load("r")).status is Status.WAITING


async def test_as_json_chooses_where_text_would_fit_too(cli, db):
    await asking(db, int | str)
    assert "  | 5\n" in (await cli("answer", *STEP, "5", "--as-json")).out
    assert (await db.load("r")).steps[1].answer == 5
    assert "first answer stands" in (await cli("answer", *STEP, "6")).error()


@pytest.mark.parametrize("run_id", ["r", "-it's $odd"])
async def test_the_command_that_pending_suggests_answers(cli, db, monkeypatch, run_id):
    await asking(db, Literal["red", "blue"], run_id, expires_in=timedelta(days=1))
    monkeypatch.delenv("SYNAPTUM_STORE")
    out = (await cli("pending", "--store", db.location)).out
    for expected in ("ask waits for an answer", "Which one?", "expires", "one of red, blue"):
        assert expected in out
    (command,) = [line for line in out.splitlines() if "  synaptum " in line]
    assert (await cli(*shlex.split(command.replace("VALUE", "blue"))[1:])).code == 0
    assert results((await asking(db, run_id=run_id)).steps)[0].text == "blue"


async def test_an_edited_approval_runs_the_edit(cli, db):
    bank, approve = Bank(), ("approve", "invoice-7", "000001-tool", "--arguments")
    await payment(db, bank)
    for wrong, cause in {"null": "JSON object", "euros=5": "not JSON", "{}": "required"}.items():
        assert cause in (await cli(*approve, wrong)).error()
    assert '"euros": 5' in (await cli(*approve, '{"euros": 5, "to": "Acme"}')).out
    await payment(db, bank)
    assert bank.ledger == [5]


async def test_steering_reaches_the_model_until_the_task_ends(cli, db):
    await asking(db)
    assert "still waits" in (await cli("steer", "r", "In blue, please.")).out
    await cli("answer", *STEP, "That one.")
    assert requests_of(await asking(db))[-1].messages[-1].text == "In blue, please."
    assert "follow-up" in (await cli("steer", "r", "Too late.")).error()


async def test_rewind_says_what_it_took_back(cli, db):
    session = Session("r", FakeGateway("A.", "B.", "C."), db)
    for name in "abc":
        await Agent("a").run(f"Say {name}.", session=session, follow_up=True, message_id=name)
    assert "'a', 'b', 'c'" in (await cli("rewind", "r", "d")).error()
    assert "Taken back:\n  | Say b.\n  | Say c.\n" in (await cli("rewind", "r", "b")).out
    assert "already" in (await cli("rewind", "r", "b")).out
    assert [message.text for message in (await db.load("r")).messages] == ["Say a.", "A."]


async def test_cancel_now_stops_a_reply(cli, db):
    model = Stalling()
    run = asyncio.ensure_future(Agent("a").stream("Go.", session=Session("r", model, db)))
    await until(lambda: model.has_begun)
    assert (await cli("cancel", "r", "--now")).code == 0
    with pytest.raises(RunCancelled):
        await run
    assert "[cut short by a cancellation] Once upon" in (await cli("show", "r")).out


async def test_show_has_the_whole_conversation_in_text_and_json(cli, db):
    await chat(db)
    out = (await cli("show", "chat")).out
    for expected in ("tags: customer=42", "history ", "[from customer] By card.", "turn] Bye."):
        assert expected in out
    run = (await cli("show", "chat", "--json")).json()
    first = run["tasks"][0]
    assert (run["tags"], len(run["imported"]), len(run["queued"])) == ({"customer": "42"}, 2, 1)
    assert (first["steps"][1]["answer"], first["steps"][1]["expires_in"]) == (2, 36 * 3600)
    assert (first["steering"][0]["position"], first["steps"][3]["edited"]) == (2, {"euros": 5})
    assert run["tasks"][1]["rewound_by"] == "customer"


async def test_a_workflow_is_named_as_one(cli, db):
    await order(db)
    out = (await cli("show", "order")).out
    assert out.startswith("Run order, workflow order\n") and "tokens" not in out


async def test_a_tools_traceback_is_shown_and_cannot_drive_the_terminal(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("synaptum"), "propagate", False)
    with prepared():
        await play(
            Agent("a", tools=[Bank(("before", OSError("\x1b[2J"))).pay]), calls("pay", euros=1)
        )
    err = capsys.readouterr().err
    assert "Traceback" in err and "in pay" in err and "\x1b" not in err
