"""The replay kit passes an unchanged agent, does nothing real, and shows the first change."""

from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from synaptum import (
    Agent,
    ConfigurationError,
    ContextOverflow,
    Happened,
    Image,
    LimitExceeded,
    Limits,
    MemoryCheckpointer,
    NotHappened,
    Phase,
    ProviderError,
    Risk,
    RunNotFound,
    Session,
    Suspended,
    ToolContext,
    control,
    tool,
)
from synaptum.policies import Deny, require_approval
from synaptum.testing import FakeGateway, calls, replay_test, says, together


@tool(risk=Risk.DESTRUCTIVE)
async def pay(euros: int, ctx: ToolContext, currency: str = "EUR") -> str:
    ctx.deps.append(euros)
    if euros == 13:
        raise TimeoutError
    return f"paid {euros} {currency}"


def payer(**changes):
    return Agent("payer", **{"instructions": "Be brief.\nPay once.", "tools": [pay]} | changes)


GATED = {"policy": require_approval()}
PAYMENT = (calls("pay", euros=5), "Paid.")


async def record(agent, *script, task="Pay."):
    """Start a run. `go` continues it until it ends or stops."""
    store = MemoryCheckpointer()
    session = Session("r", FakeGateway(*script), store, deps=[])

    async def go(task=None):
        with suppress(Suspended, ProviderError, LimitExceeded):
            await agent.run(task, session=session, follow_up=task is not None)

    if task:
        await go(task)
    return SimpleNamespace(store=store, session=session, go=go)


async def failure(agent, run):
    with pytest.raises(AssertionError) as caught:
        await replay_test(agent, run.store, "r")
    return str(caught.value)


async def test_a_store_a_file_and_bytes_replay_with_no_effect(tmp_path):
    run, ledger = await record(payer(), *PAYMENT, task=["Pay.", Image(b"1", "image/png")]), []
    exported = await control.export_run(run.store, "r")
    (tmp_path / "r.jsonl").write_bytes(exported)
    for source in [
        (run.store, "r"),
        (exported,),
        (tmp_path / "r.jsonl",),
        (f"{tmp_path}/r.jsonl",),
    ]:
        assert await replay_test(payer(), *source, deps=ledger) == 2
    assert ledger == []
    assert await control.export_run(run.store, "r") == exported


async def test_changed_instructions_show_as_a_diff():
    run = await record(payer(), *PAYMENT)
    assert (await failure(payer(instructions="Be brief.\nPay\x1b twice."), run)).splitlines()[
        :7
    ] == [
        "The request of step 000000-model of run 'r' differs.",
        "",
        "--- recorded",
        "+++ now",
        "  instructions: Be brief.",
        "- instructions: Pay once.",
        "+ instructions: Pay\\x1b twice.",
    ]


async def test_a_diff_of_long_text_is_short_and_shows_the_change():
    text = "word " * 5000
    run = await record(payer(instructions=f"{text}old {text}"), *PAYMENT)
    message = await failure(payer(instructions=f"{text}new {text}" + "\nmore" * 500), run)
    assert " old " in message and " new " in message and "more lines" in message
    assert len(message) < 1500


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"model": "other"}, "+ model: other"),
        ({"tools": []}, "- tool pay, parameters"),
        ({"limits": Limits(max_steps=1)}, "stops before step 000002-model of run 'r'. LimitExc"),
        ({"policy": lambda call: Deny("No.")}, "+ message 3, tool pay (error): Not run: denied"),
        (GATED, "pay now waits for approval in step 000001-tool"),
    ],
)
async def test_a_change_to_the_agent_is_named(changes, said):
    assert said in await failure(payer(**changes), await record(payer(), *PAYMENT))


async def test_instructions_get_deps_and_may_be_ignored_in_part():
    agent = payer(instructions=lambda deps: f"Payments so far: {len(deps)}.")
    run = await record(agent, *PAYMENT)
    with pytest.raises(AssertionError, match="step 000002-model"):
        await replay_test(agent, run.store, "r", deps=[])
    assert await replay_test(agent, run.store, "r", deps=[], ignore=[r"far: \d+"]) == 2


async def test_approvals_and_refusals_are_given_again():
    run = await record(
        payer(**GATED), together(calls("pay", euros=5), calls("pay", euros=9)), "Ok."
    )
    assert await replay_test(payer(**GATED), run.store, "r") == 1
    assert "without the approval it needed" in await failure(payer(), run)
    await control.approve(run.store, "r", "000001-tool", by="finance")
    await control.deny(run.store, "r", "000002-tool", by="audit", reason="A duplicate.")
    await run.go()
    assert await replay_test(payer(**GATED), run.store, "r") == 2
    assert "without the approval it needed in step 000001-tool" in await failure(payer(), run)


async def test_an_expired_approval_expires_again_at_once():
    run = await record(payer(policy=require_approval(expires_in=timedelta(-1))), *PAYMENT)
    patient = payer(policy=require_approval(expires_in=timedelta(days=1)))
    assert await replay_test(patient, run.store, "r") == 2


async def test_a_call_that_was_denied_and_would_now_run_is_caught():
    strict = payer(policy=lambda call: Deny("Closed."))
    run = await record(strict, *PAYMENT)
    assert await replay_test(strict, run.store, "r") == 2
    assert "pay would now run in step 000001-tool" in await failure(payer(), run)


@pytest.mark.parametrize("outcome", [Happened("paid, says the bank"), NotHappened()])
async def test_unknown_and_settled_effects(outcome):
    run = await record(payer(), calls("pay", euros=13), "Paid.")
    assert await replay_test(payer(), run.store, "r") == 1
    await control.settle(run.store, "r", "000001-tool", outcome, by="finance")
    await run.go()
    assert await replay_test(payer(), run.store, "r") == (2 if outcome != NotHappened() else 1)


async def test_failed_attempts_and_the_resumes_after_them():
    busy = ProviderError("busy", retryable=True, retry_after=0)
    agent = payer(limits=Limits(max_retries=1))
    run = await record(agent, busy, busy, ProviderError("no key"), ContextOverflow("big"), *PAYMENT)
    assert await replay_test(agent, run.store, "r") == 2
    for _ in range(3):
        await run.go()
    assert await replay_test(agent, run.store, "r") == 6


async def test_a_turn_that_fell_back_on_another_model():
    agent = payer(model="first", limits=Limits(max_retries=0))
    run = await record(agent, ProviderError("down", status=503), "Paid.", task=None)
    run.session.gateway.fallback = "spare"
    await run.go("Pay.")
    assert await replay_test(agent, run.store, "r") == 2


def receipt(most):
    class Receipt(BaseModel):
        euros: int

        def model_post_init(self, context):
            if self.euros > most:
                raise ValueError("too much")

    return payer(output=Receipt)


async def test_corrections_and_validation_that_has_changed():
    run = await record(receipt(10), says({"euros": 50}), says({"euros": 5}))
    assert await replay_test(receipt(10), run.store, "r") == 2
    assert "has step 000001-model of run 'r', which the agent no" in await failure(receipt(99), run)
    assert "now goes on to step 000002-model" in await failure(receipt(1), run)


async def test_a_run_that_hit_a_limit_replays_as_far_as_it_got():
    limited = payer(limits=Limits(max_steps=1))
    run = await record(limited, *PAYMENT)
    assert await replay_test(limited, run.store, "r") == 1
    assert "no longer takes" in await failure(payer(policy=lambda call: Deny("No.")), run)


async def test_a_conversation_with_cancelled_tasks():
    agent = payer(**GATED)
    script = ("Hello.", calls("pay", euros=5), calls("pay", euros=6), "Paid.", "Bye.")
    run = await record(agent, *script, task="Hi.")
    await run.go("Pay 5.")
    await control.cancel(run.store, "r", by="customer")
    async with agent.run("Wait.", session=run.session, follow_up=True) as steps:
        assert (await anext(steps)).phase is Phase.ATTEMPTED
    await control.cancel(run.store, "r", by="customer")
    await run.go("Pay 6.")
    await control.approve(run.store, "r", "000004-tool", by="finance")
    await run.go()
    await run.go("Hi.")
    assert await replay_test(agent, run.store, "r") == 5
    stricter = payer(
        policy=[require_approval(), lambda c: Deny("No.") if c.arguments["euros"] > 5 else None]
    )
    assert "step 000005-model" in await failure(stricter, run)


async def test_bad_arguments_are_explained(tmp_path):
    run = await record(payer(), task=None)
    async with payer().run("Pay.", session=run.session) as steps:
        await anext(steps)
    for arguments, advice in [
        ((run.store, payer()), "The order is"),
        ((payer(), run.store), "Say which run"),
        ((payer(), run.store, "r"), "nothing to replay"),
        ((payer(), tmp_path / "missing.jsonl"), "cannot be read as a file"),
        ((payer(), await run.store.load("r")), "recording is of type RunState"),
    ]:
        with pytest.raises(ConfigurationError, match=advice):
            await replay_test(*arguments)
    with pytest.raises(RunNotFound):
        await replay_test(payer(), run.store, "mistyped")
