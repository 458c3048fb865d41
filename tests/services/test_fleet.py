"""Submitting, following and waking, with a worker in this process."""

import asyncio
import secrets
from dataclasses import dataclass
from datetime import timedelta

import pytest
from temporalio.activity import wait_for_cancelled
from temporalio.client import Client, WorkflowFailureError

from synaptum import (
    Agent,
    ConfigurationError,
    Happened,
    PostgresCheckpointer,
    ProviderError,
    Risk,
    RunCancelled,
    RunNotFound,
    Session,
    SqliteCheckpointer,
    Status,
    Suspended,
    SynaptumError,
    control,
    tool,
)
from synaptum.integrations.temporal import Fleet, activity
from synaptum.policies import require_approval
from synaptum.testing import FakeGateway, calls, says
from tests.services.servers import free_port
from tests.services.waiting import working
from tests.support import Bank, Spy, outline, until

PAYMENT = (calls("pay", euros=5), "done")


@pytest.fixture
def fleet(store, temporal):
    return Fleet(store)


@pytest.fixture
def run_id():
    """The tests share a Temporal namespace."""
    return f"run-{secrets.token_hex(4)}"


@pytest.fixture
async def workflow(temporal, run_id):
    return (await Client.connect(temporal.address)).get_workflow_handle(f"synaptum/{run_id}")


def on(gateway, **options):
    return lambda run_id, store: Session(run_id, gateway, store, **options)


async def test_submitting_twice_is_once_and_anyone_can_follow(fleet, store, run_id):
    @dataclass
    class Receipt:
        euros: int

    bank, model = Bank(), Spy(calls("pay", euros=5), says({"euros": 5}))
    agent = Agent("a", tools=[bank.pay], output=Receipt)
    await asyncio.gather(*(fleet.submit(agent, "Pay.", run_id=run_id) for _ in range(3)))
    async with working(fleet, agent, on(model)):
        assert (await Fleet(store).follow(run_id, output=Receipt)).output == Receipt(5)
        await fleet.submit("a", "Pay.", run_id=run_id)
    assert outline([step async for step in fleet.follow(run_id)]) == [
        "000000-model completed",
        "000001-tool completed",
        "000002-model completed",
        "000003-final completed",
    ]
    assert (bank.ledger, len(model.requests)) == ([5], 2)
    with pytest.raises(ConfigurationError, match="does not fit `output`"):
        await fleet.follow(run_id, output=list[str])


async def test_a_waiting_run_holds_no_worker_and_a_childs_approval_wakes_it(fleet, store, run_id):
    bank = Bank()
    clerk = Agent("clerk", description="Pays.", tools=[bank.pay])
    boss = Agent("boss", delegates=[clerk], policy=require_approval())
    model = FakeGateway(calls("clerk", brief="Pay."), "done", delegates={"clerk": PAYMENT})

    def make_session(id, store):
        return Session(id, model if id == run_id else FakeGateway("quick"), store)

    async with working(fleet, boss, make_session, concurrency=1):
        await fleet.submit(boss, "Get it paid.", run_id=run_id)
        steps = []
        async for step in fleet.follow(run_id):
            steps.append(step)
            if step.phase == "waiting":
                assert (await fleet.follow(await fleet.submit(boss, "Other."))).output == "quick"
                await control.approve(store, step.run_id, step.step_id, by="finance")
    done = [(s.run_id[len(run_id) :], type(s).__name__) for s in steps if s.phase == "completed"]
    child = "/000001-delegate"
    assert done == [
        ("", "ModelStep"),
        *((child, f"{kind}Step") for kind in ("Model", "Approval", "Tool", "Model")),
        *(("", f"{kind}Step") for kind in ("Delegate", "Model", "Final")),
    ]
    assert bank.ledger == [5]


async def test_a_decision_made_while_no_worker_ran_is_one_signal(fleet, store, run_id, workflow):
    bank = Bank()
    agent = Agent("a", tools=[bank.pay], policy=require_approval())
    async with working(fleet, agent, on(FakeGateway(*PAYMENT))):
        await fleet.submit(agent, "Pay.", run_id=run_id)
        await until(lambda: has_event(workflow, "timer_started_event_attributes"))
    await control.approve(store, run_id, "000001-tool", by="finance")
    # Workers of other agents see the decision, and cannot take it in.
    others = [working(fleet, Agent(name), on(FakeGateway())) for name in ("b", "c")]
    async with others[0], others[1]:
        signal = "workflow_execution_signaled_event_attributes"
        await until(lambda: has_event(workflow, signal, 2))
        async with working(fleet, agent, on(FakeGateway(*PAYMENT))):
            await workflow.result()
    assert bank.ledger == [5] and not await has_event(workflow, signal, 3)


async def has_event(workflow, kind, count=1):
    return sum(event.HasField(kind) for event in (await workflow.fetch_history()).events) >= count


async def test_an_approval_that_nobody_gives_expires(fleet, run_id):
    bank = Bank()
    policy = require_approval(expires_in=timedelta(seconds=1))
    agent = Agent("a", tools=[bank.pay], policy=policy)
    async with working(fleet, agent, on(FakeGateway(*PAYMENT))):
        final = await fleet.follow(await fleet.submit(agent, "Pay.", run_id=run_id))
    assert (final.output, bank.ledger) == ("done", [])


async def test_settling_and_cancelling_wake_a_run(fleet, store, run_id, workflow):
    bank = Bank(("after", TimeoutError()), ("after", TimeoutError()))
    agent = Agent(
        "a", tools=[bank.pay], policy=require_approval(lambda c: c.arguments["euros"] > 5)
    )
    model = FakeGateway(calls("pay", euros=5), calls("pay", euros=500))
    async with working(fleet, agent, on(model)):
        await fleet.submit(agent, "Pay.", run_id=run_id)
        await until(lambda: has_event(workflow, "timer_started_event_attributes"))
        await control.settle(store, run_id, "000001-tool", Happened("paid"), by="finance")
        await until(lambda: has_event(workflow, "timer_started_event_attributes", 2))
        await control.cancel(store, run_id, by="finance")
        with pytest.raises(RunCancelled, match="by finance"):
            await fleet.follow(run_id)
        await workflow.result()
    assert bank.ledger == [5]


async def test_a_failure_is_not_retried_until_it_is_submitted_again(fleet, run_id, workflow):
    model = Spy(ProviderError("The secret prompt was refused."), "done")
    async with working(fleet, Agent("a"), on(model)):
        await fleet.submit("a", "Go.", run_id=run_id)
        with pytest.raises(SynaptumError, match=r"failed on its worker.*secret prompt"):
            await fleet.follow(run_id)
        with pytest.raises(WorkflowFailureError) as caught:
            await workflow.result()
        assert caught.value.cause.type == "ProviderError" and len(model.requests) == 1
        assert "secret" not in (await workflow.fetch_history()).to_json()
        assert (await fleet.follow(await fleet.submit("a", run_id=run_id))).output == "done"


async def test_a_changed_agent_fails_the_run_in_its_journal(fleet, store, run_id):
    bank, model = Bank(), FakeGateway(*PAYMENT)
    before = Agent("a", tools=[bank.pay], policy=require_approval())
    with pytest.raises(Suspended):
        await before.run("Pay.", session=Session(run_id, model, store))
    await control.approve(store, run_id, "000001-tool", by="finance")
    after = Agent("a", instructions="Be brief.", tools=[bank.pay])
    async with working(fleet, after, on(model)):
        with pytest.raises(SynaptumError, match="has changed since"):
            await fleet.follow(await fleet.submit("a", run_id=run_id))
    assert [run.run_id for run in await control.runs(store, status=Status.FAILED)] == [run_id]
    async with working(fleet, after, on(model, accept_changes=True)):
        assert (await fleet.follow(await fleet.submit("a", run_id=run_id))).output == "done"


async def test_a_session_that_cannot_be_made_is_tried_again(fleet, run_id, caplog):
    stores = [None]

    async def make_session(id, store):
        return Session(id, FakeGateway("done"), stores.pop() if stores else store)

    async with working(fleet, Agent("a"), make_session):
        assert (await fleet.follow(await fleet.submit("a", "Go.", run_id=run_id))).output == "done"
    assert "the store that it is given" in caplog.text


async def test_an_outage_longer_than_the_stores_patience_is_waited_out(
    postgres, dsn, temporal, run_id, caplog
):
    ledger = []

    @tool(risk=Risk.WRITE, reconcile=lambda ctx: Happened("paid") if ledger else None)
    def pay(euros: int) -> str:
        postgres.stop()
        ledger.append(euros)
        return "paid"

    async with PostgresCheckpointer(dsn, patience=0) as store:
        fleet = Fleet(store)
        await fleet.submit("a", "Pay.", run_id=run_id)
        async with working(fleet, Agent("a", tools=[pay]), on(FakeGateway(*PAYMENT))):
            try:
                await until(lambda: "will be tried again" in caplog.text)
            finally:
                await asyncio.to_thread(postgres.start)
            assert (await fleet.follow(run_id)).output == "done"
    assert ledger == [5]


async def test_a_conversation_on_sqlite(temporal, tmp_path, run_id):
    async with SqliteCheckpointer(tmp_path / "runs.db") as store:
        fleet = Fleet(store)
        await fleet.submit("a", "Hello.", run_id=run_id, message_id="1")
        second = {"run_id": run_id, "follow_up": True, "message_id": "2"}
        with pytest.raises(ConfigurationError, match="takes no follow-up yet"):
            await fleet.submit("a", "Bye.", **second)
        async with working(fleet, Agent("a"), on(FakeGateway("hi", "bye"))):
            await fleet.follow(run_id)
            for _ in range(2):
                await fleet.submit("a", "Bye.", **second)
            assert (await fleet.follow(run_id)).output == "bye"
        assert (await fleet.follow(run_id, message_id="1")).output == "hi"
        assert len((await store.load(run_id)).tasks) == 2


async def test_temporal_holds_none_of_a_large_run_in_many_rounds(
    fleet, store, run_id, workflow, monkeypatch
):
    @tool(idempotent=True)
    async def page() -> str:
        return "secret " * 50_000

    monkeypatch.setattr(activity, "_SECONDS_PER_ROUND", 0)
    model = Spy(*[calls("page")] * 10, "secret answer")
    async with working(fleet, Agent("a", tools=[page]), on(model)):
        await fleet.submit("a", "Read the secret.", run_id=run_id)
        await workflow.result()
    last = (await workflow.fetch_history()).events
    first_id = last[0].workflow_execution_started_event_attributes.continued_execution_run_id
    first = fleet._client.get_workflow_handle(workflow.id, run_id=first_id)
    held = b"".join(e.SerializeToString() for e in [*(await first.fetch_history()).events, *last])
    assert first_id and b"secret" not in held and len(held) < 40_000
    assert sum(len(entry.body) for entry in (await store.read(run_id)).entries) > 3_000_000
    assert len(model.requests) == 11


async def test_a_cancelled_workflow_lets_its_tool_finish(dsn, temporal, run_id, workflow):
    started = asyncio.Event()

    @tool(risk=Risk.WRITE)
    async def pay(euros: int) -> str:
        started.set()
        await wait_for_cancelled()
        await asyncio.sleep(0.01)
        return "paid"

    async with PostgresCheckpointer(dsn, lease=2) as store:
        fleet = Fleet(store)
        async with working(fleet, Agent("a", tools=[pay]), on(FakeGateway(*PAYMENT))):
            await fleet.submit("a", "Pay.", run_id=run_id)
            await started.wait()
            await workflow.terminate()
            await until(lambda: control.runs(store, status=Status.RESUMABLE))
        assert (await store.load(run_id)).steps[-1].result.text == "paid"


async def test_what_cannot_be_submitted_or_followed_says_why(fleet, run_id):
    await fleet.submit("unserved", "Go.", run_id=run_id)
    for words, arguments in {
        "belongs to the agent 'unserved'": ("b", "Go."),
        "a different one": ("unserved", "Stop."),
        "an agent's name": (" ", "Go."),
    }.items():
        with pytest.raises(ConfigurationError, match=words):
            await fleet.submit(*arguments, run_id=run_id)
    with pytest.raises(ConfigurationError, match="no such task"):
        await fleet.submit("a", run_id="absent")
    with pytest.raises(RunNotFound):
        await fleet.follow("absent")
    with pytest.raises(ConfigurationError, match="no message 'm'"):
        await fleet.follow(run_id, message_id="m")


@pytest.mark.parametrize("variable", ["TEMPORAL_ADDRESS", "TEMPORAL_NAMESPACE"])
async def test_a_wrong_temporal_is_named_and_nothing_is_stored(fleet, store, monkeypatch, variable):
    wrong = f"127.0.0.1:{free_port()}" if "ADDRESS" in variable else "absent"
    monkeypatch.setenv(variable, wrong)
    for call in (fleet.submit("a", "Go."), fleet.work(Agent("a"), on(FakeGateway()))):
        with pytest.raises(SynaptumError, match=f"{wrong}.*{variable}"):
            await call
    assert not await store.exists()
