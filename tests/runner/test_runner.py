"""What only the embedded runner has: slots, leaving the block, and what a dead process left."""

import asyncio
import subprocess
import sys
import textwrap
from datetime import timedelta

import pytest

from synaptum import (
    Agent,
    ConfigurationError,
    MemoryCheckpointer,
    ProviderError,
    Risk,
    RunFailed,
    Runner,
    Session,
    SqliteCheckpointer,
    Status,
    Suspended,
    Wait,
    control,
    tool,
)
from synaptum.runner import runner as runner_module
from synaptum.runner.work import MOST_TAKEOVERS
from synaptum.stores import Checkpointer
from synaptum.testing import FakeClock, FakeGateway, calls
from tests.support import Bank, Died, Spy, until

ASK = tool(lambda: Wait("?", expires_in=timedelta(days=1), otherwise="late"), name="ask")


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(runner_module, "LOOK_EVERY", 0.005)


def sessions(model, **options):
    return lambda run_id, store: Session(run_id, model, store, **options)


def echo(request):
    last = request.messages[-1]
    return last.text or last.results[0].text


async def status(store, run_id, wanted):
    async def is_there():
        return (await store.load(run_id)).status is wanted

    await until(is_there)


async def test_concurrency_bounds_the_work_and_a_waiting_run_takes_no_slot(store):
    now, most, go_on = set(), [0], asyncio.Event()

    async def model(request):
        if request.messages[0].text == "ask":
            return calls("ask")
        now.add(request.messages[0].text)
        most[0] = max(most[0], len(now))
        await go_on.wait()
        now.remove(request.messages[0].text)
        return "done"

    agent = Agent("a", tools=[ASK])
    async with Runner(store, agent, sessions(FakeGateway(model)), concurrency=2) as runner:
        for _ in range(3):
            await status(store, await runner.submit(agent, "ask"), Status.WAITING)
        ids = await asyncio.gather(*(runner.submit(agent, str(n)) for n in range(7)))
        await until(lambda: len(now) == 2)
        go_on.set()
        assert {(await runner.follow(each)).output for each in ids} == {"done"}
    assert most == [2]


async def test_two_runners_share_a_store_and_each_message_is_answered_once_and_in_order(store):
    model, agent = Spy(*[echo] * 12), Agent("a")
    async with (
        Runner(store, agent, sessions(model)) as one,
        Runner(store, agent, sessions(model)) as two,
    ):

        async def chat(run_id):
            for number in range(12):
                message = {"run_id": run_id, "follow_up": True, "message_id": str(number)}
                await asyncio.gather(
                    *(each.submit("a", str(number), **message) for each in (one, two))
                )
            assert (await two.follow(run_id)).output == "11"

        await asyncio.gather(*map(chat, "abc"))
    assert len(model.requests) == 36
    for run_id in "abc":
        said = [message.text for message in (await store.load(run_id)).messages]
        assert said == [str(number) for number in range(12) for _ in "qa"]


async def test_a_failed_message_makes_way_for_the_next_and_its_follower_is_told_why(store):
    go_on = asyncio.Event()

    async def fails(request):
        await go_on.wait()
        return ProviderError("no key", status=401)

    async with Runner(store, Agent("a"), sessions(FakeGateway(fails, "two"))) as runner:
        for text in ("one", "two"):
            await runner.submit("a", text, run_id="r", follow_up=True, message_id=text)
        go_on.set()
        assert (await runner.follow("r", "two")).output == "two"
        with pytest.raises(RunFailed, match="no key"):
            await runner.follow("r", "one")


@pytest.mark.parametrize("broken", ["session", "agent"])
async def test_a_run_that_cannot_be_opened_fails_once_with_all_its_messages_and_can_go_on(
    store, broken
):
    model, made = FakeGateway("hello", "again"), []
    await Agent("a").run("hi", session=Session("r", model, store))

    def make_session(run_id, store):
        made.append(run_id)
        return 1 / 0 if broken == "session" else Session(run_id, model, store)

    for text in ("one", "two"):
        await Runner(store).submit("a", text, run_id="r", follow_up=True, message_id=text)
    async with Runner(store, Agent("a", instructions="New."), make_session) as runner:
        for text in ("one", "two"):
            with pytest.raises(RunFailed, match=r"ZeroDivisionError|has changed"):
                await runner.follow("r", text)
        await until(lambda: not runner._tasks)
        assert await store.heads_due() == [] and len(made) <= 3
    async with Runner(store, Agent("a"), sessions(model)) as runner:
        assert (await runner.follow(await runner.submit("a", run_id="r"))).output == "again"


async def test_leaving_lets_a_writer_finish_cuts_a_model_call_and_the_next_runner_goes_on(store):
    paying, asking, cut, ledger = asyncio.Event(), asyncio.Event(), asyncio.Event(), []

    @tool(risk=Risk.DESTRUCTIVE)
    async def pay():
        paying.set()
        await cut.wait()
        ledger.append("paid")

    async def model(request):
        if request.messages[0].text == "pay":
            return calls("pay")
        if not cut.is_set():
            asking.set()
            try:
                await asyncio.Event().wait()
            finally:
                cut.set()
        return "done"

    gateway = Spy(model, "done")
    agent = Agent("a", tools=[pay])
    async with Runner(store, agent, sessions(gateway), concurrency=2) as runner:
        ids = [await runner.submit(agent, task) for task in ("pay", "think", "queued")]
        await paying.wait()
        await asking.wait()
    assert (ledger, len(gateway.requests)) == (["paid"], 2)
    assert {(await store.load(each)).status for each in ids} == {Status.RESUMABLE}
    async with Runner(store, agent, sessions(gateway)) as runner:
        assert {(await runner.follow(each)).output for each in ids} == {"done"}
    assert ledger == ["paid"]


async def test_it_leaves_alone_forks_failed_runs_and_other_agents_runs(store):
    bank, model = Bank(("before", Died()), idempotent=True), Spy(calls("pay", euros=1), "done")
    mine, other = Agent("mine", tools=[bank.pay]), Agent("other", tools=[bank.pay])
    with pytest.raises(Died):
        await other.run("go", session=Session("theirs", model, store))
    with pytest.raises(ProviderError):
        await mine.run("go", session=Session("failed", FakeGateway(ProviderError("no")), store))
    await mine.run("go", session=Session("done", model, store))
    await control.fork(store, "done", "fork", before="000001-tool")
    async with Runner(store, mine, sessions(model)) as runner:
        await Runner(store).submit("mine", "go", run_id="last")
        await runner.follow("last")
        with pytest.raises(ConfigurationError, match=r"no agent named 'other'. It has mine"):
            await runner.submit("other", "go")
    assert bank.ledger == [1, 1]
    assert {context.run_id for context in model.contexts[1:]} == {"done", "last"}


class Released(Checkpointer):
    """A store with only the methods that the first release asked for."""

    location = "released"

    def __init__(self):
        self._inner = MemoryCheckpointer()
        self.clock = self._inner.clock = FakeClock()

    async def append(self, claim, batch):
        position, entries, status, takes, guarded = batch
        return await self._inner.append(
            claim, type(batch)(position, entries, status, takes, guarded)
        )

    claim = lambda self, *given: self._inner.claim(*given)  # noqa: E731
    release = lambda self, *given: self._inner.release(*given)  # noqa: E731
    read = lambda self, *given: self._inner.read(*given)  # noqa: E731
    post = lambda self, *given: self._inner.post(*given)  # noqa: E731
    heads = lambda self, *given: self._inner.heads(*given)  # noqa: E731
    remove = lambda self, *given: self._inner.remove(*given)  # noqa: E731


async def test_a_store_written_for_the_first_release_serves_submissions_deadlines_and_queues():
    store, agent = Released(), Agent("a", tools=[ASK])
    await Runner(store).submit("a", "ask", run_id="r", message_id="first")
    async with Runner(store, agent, sessions(FakeGateway(calls("ask"), echo, echo))) as runner:
        with pytest.raises(Suspended):
            await runner.follow("r", wait=False)
        await control.fork(store, "r", "fork", before="000001-tool")
        await runner.submit("a", "more", run_id="r", follow_up=True)
        await until(lambda: not runner._tasks)
        assert await store.heads_due() == []
        store.clock.advance(timedelta(days=2))
        assert (await runner.follow("r", "first")).output == "late"
        assert (await runner.follow("r")).output == "more"
    assert len((await store.load("fork")).steps) == 1


WORKER = """
    import asyncio, os, sys
    from synaptum import *
    from synaptum.testing import FakeGateway

    others = asyncio.Event()

    async def model(request):
        if request.messages[0].text == "poison":
            os._exit(9)
        return "fine"

    async def main():
        store = SqliteCheckpointer(sys.argv[1])
        make = lambda run_id, store: Session(run_id, FakeGateway(model), store)
        async with Runner(store, Agent("a"), make) as runner:
            await asyncio.gather(*map(runner.follow, ["poison", "a", "b"]), return_exceptions=True)

    asyncio.run(main())
"""


async def test_a_run_that_kills_its_process_is_failed_in_the_end_and_its_neighbours_are_not(
    tmp_path,
):
    async with SqliteCheckpointer(tmp_path / "s.db") as store:
        for task in ("poison", "a", "b"):
            await Runner(store).submit("a", task, run_id=task)
        command, deaths = [sys.executable, "-c", textwrap.dedent(WORKER), tmp_path / "s.db"], 0
        while subprocess.run(command, capture_output=True).returncode == 9 and deaths < 20:
            deaths += 1
        assert deaths == MOST_TAKEOVERS
        assert "may be what kills them" in (await store.load("poison")).error
        assert [(await store.load(each)).answer for each in "ab"] == ["fine", "fine"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"store": "runs.db"}, "Give a store"),
        ({"agents": ["a"]}, "needs an Agent"),
        ({"agents": [Agent("a"), Agent("a")]}, "2 agents are named"),
        ({"make_session": lambda run_id: None}, "function of a run id and a store"),
        ({"concurrency": 0}, "at least 1"),
        ({"agents": Agent("a")}, "no model"),
    ],
)
async def test_what_cannot_work_is_refused_at_the_start(arguments, said):
    with pytest.raises(ConfigurationError, match=said):
        async with Runner(**{"store": MemoryCheckpointer(), **arguments}):
            pass
