import asyncio
import functools
import itertools
from types import SimpleNamespace

import pytest

from synaptum import (
    Agent,
    ConfigurationError,
    Image,
    LimitExceeded,
    Limits,
    Message,
    Phase,
    Response,
    Role,
    Session,
    SqliteCheckpointer,
    Status,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    tool,
)
from synaptum.testing import FakeGateway, calls, says, together
from tests.support import Bank, Spy, outline, requests_of, results, steps_of


@tool(idempotent=True)
async def echo(text: str) -> str:
    return text


async def test_a_run_is_a_stream_of_steps_numbered_by_position(store):
    gateway = Spy(together(calls("echo", text="a"), calls("nope")), "done")
    run = Agent("a", tools=[echo]).run("go", session=Session("r", gateway, store))
    steps = await steps_of(run)
    assert outline(steps) == [
        "000000-model attempted",
        "000000-model completed",
        "000001-tool attempted",
        "000001-tool completed",
        "000002-tool completed",
        "000003-model attempted",
        "000003-model completed",
        "000004-final completed",
    ]
    assert (steps[-1].output, steps[-1].usage) == ("done", Usage(200, 40, 0))
    assert not any(step.replayed for step in steps)
    assert steps[5].request == steps[6].request == gateway.requests[1]
    assert gateway.requests[0].system is None


async def test_leaving_the_loop_at_any_step_and_running_again_repeats_nothing(store):
    script = [calls("pay", euros=1), calls("pay", euros=2), "done"]
    for stop in range(11):
        bank, gateway = Bank(), Spy(*script)
        agent, session = Agent("a", tools=[bank.pay]), Session(f"r{stop}", gateway, store)
        left = agent.run("go", session=session)
        before = [await anext(left) for _ in range(stop + 1)]
        after = await steps_of(agent.run(session=session))
        assert (bank.ledger, len(gateway.requests), after[-1].output) == ([1, 2], 3, "done")
        completed = [step for step in before if step.phase is Phase.COMPLETED]
        replayed = [step for step in after if step.replayed]
        assert outline(replayed) == outline(completed)
        assert requests_of(await store.load(f"r{stop}")) == gateway.requests
        await left.aclose()


async def test_the_journal_keeps_the_whole_result_and_the_cut_that_the_model_saw(store):
    gateway = Spy(calls("echo", text="x" * 1000), "done")
    session = Session("r", gateway, store)
    async with Agent("a", tools=[echo], limits=Limits(max_tool_chars=200)).run(
        "go", session=session
    ) as run:
        (whole,) = results([await anext(run) for _ in range(4)])
    await Agent("a", tools=[echo], limits=Limits(max_tool_chars=None)).run(session=session)
    assert len(whole.text) == 1000
    assert len(gateway.requests[1].messages[-1].results[0].text) == 200


async def test_the_journal_grows_linearly_even_with_changing_instructions(store):
    async def size(turns):
        clock = itertools.count()
        agent = Agent("a", tools=[echo], instructions=lambda: f"It is {next(clock)}")
        gateway = FakeGateway(*[calls("echo", text="x" * 500)] * turns, "done")
        await agent.run("go", session=Session(f"r{turns}", gateway, store))
        bodies = [entry.body for entry in (await store.read(f"r{turns}")).entries]
        assert sum(b'"parameters"' in body for body in bodies) == 1
        return sum(map(len, bodies))

    assert await size(40) < 2.05 * await size(20)


async def test_max_steps_stops_a_run_and_a_higher_limit_resumes_it(store):
    gateway = Spy(*[calls("echo", text="a")] * 3, "done")
    session = Session("r", gateway, store)
    for _ in range(2):
        with pytest.raises(LimitExceeded, match="2 model turns"):
            await Agent("a", tools=[echo], limits=Limits(max_steps=2)).run("go", session=session)
    state = await store.load("r")
    assert (state.status, len(gateway.requests)) == (Status.FAILED, 2)
    assert "max_steps" in state.error
    assert (await Agent("a", tools=[echo]).run(session=session)).output == "done"
    assert len(gateway.requests) == 4


async def test_call_ids_are_filled_in_and_may_repeat_between_turns():
    def reply(*ids):
        parts = [ToolCall(id, "echo", {"text": f"{id}{n}"}) for n, id in enumerate(ids)]
        return Response(Message(Role.ASSISTANT, tuple(parts)))

    gateway = Spy(reply("", "", "x", "x"), reply("x"), "done")
    steps = await steps_of(Agent("a", tools=[echo]).run("go", session=Session("r", gateway)))
    _, asked, answered, *_ = gateway.requests[-1].messages
    ids = [call.id for call in asked.calls]
    assert [result.call_id for result in answered.results] == ids and len(set(ids)) == 4
    assert all(len(id) == 9 and id.isalnum() for id in ids if id != "x")
    assert [result.text for result in results(steps)] == ["0", "1", "x2", "x3", "x0"]


async def test_instructions_are_read_once_per_model_step():
    readings = itertools.count()

    class Ticking(Agent):
        instructions = property(lambda self: f"{next(readings)}", lambda self, value: None)

    gateway = Spy(calls("echo", text="a"), "done")
    await Ticking("a", tools=[echo]).run("go", session=Session("r", gateway))
    assert [request.system for request in gateway.requests] == ["0", "1"]


async def test_instructions_may_be_an_async_function_of_deps():
    async def instructions(deps):
        return f"You serve {deps}."

    gateway = Spy("done")
    await Agent("a", instructions=instructions).run("go", session=Session("r", gateway, deps="x"))
    assert gateway.requests[0].system == "You serve x."


async def test_awkward_text_and_media_survive_a_resume(store):
    task = ["a\0b\ud83d\u2028", Image(b"\0\xff", "image/png")]
    gateway = Spy(says("c\0\udc00"))
    agent = Agent("a", instructions="\ud83d")
    for _ in range(2):
        assert (await agent.run(task, session=Session("r", gateway, store))).output == "c\0\ufffd"
    (request,) = gateway.requests
    assert request.messages[0].content == (Text("a\0b\ufffd\u2028"), task[1])
    assert request.system == "\ufffd"


async def test_a_gateways_tools_stand_in_but_add_none():
    bank = Bank()
    stub = tool(lambda text: "stubbed", name="echo")
    gateway = FakeGateway(
        calls("echo", text="a"), calls("pay", euros=1), "x", tools=[stub, bank.pay]
    )
    steps = await steps_of(Agent("a", tools=[echo]).run("go", session=Session("r", gateway)))
    assert [result.is_error for result in results(steps)] == [False, True]
    assert results(steps)[0].text == "stubbed" and bank.ledger == []


async def test_one_agent_and_one_script_serve_many_runs_at_once(store):
    agent, gateway = Agent("a", tools=[echo]), FakeGateway(calls("echo", text="a"), "done")
    runs = [agent.run("go", session=Session(f"r{n}", gateway, store)) for n in range(30)]
    assert [final.output for final in await asyncio.gather(*runs)] == ["done"] * 30


def test_run_sync_can_use_one_store_from_several_event_loops(tmp_path):
    session = Session("r", FakeGateway("done"), SqliteCheckpointer(tmp_path / "s.db"))
    finals = [Agent("a").run_sync("go", session=session) for _ in range(2)]
    assert [(final.output, final.replayed) for final in finals] == [("done", False), ("done", True)]


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: Agent("a").run("go"), "SYNAPTUM_BASE_URL"),
        (lambda: Agent("a").run(" "), "task is empty"),
        (lambda: Agent("a").run({"q": 1}), "task is of type dict"),
        (lambda: Agent("a").run("go", session="r"), "Session"),
        (lambda: Agent("a", model=FakeGateway()), "model's name"),
        (lambda: Agent("a", tools=echo), "takes a list"),
        (lambda: Agent("a").run_sync("go", session=Session("r", FakeGateway())), "await"),
        (lambda: Session(7), "cannot be a run id"),
        (lambda: Session("a\nb"), "cannot be a run id"),
        (lambda: Session("r", None, "runs.db"), "SqliteCheckpointer"),
    ],
)
async def test_common_mistakes_say_what_to_do(mistake, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        mistake()


async def test_instructions_with_only_keywords_left_are_not_given_the_deps():
    gateway = Spy("done")
    agent = Agent("a", instructions=functools.partial(lambda tone: f"Be {tone}.", tone="kind"))
    await agent.run("go", session=Session("r", gateway, deps=object()))
    assert gateway.requests[0].system == "Be kind."


async def test_a_gateway_that_cannot_run_tools_leaves_no_unknown_effect(store):
    bank, whole = Bank(), FakeGateway(calls("pay", euros=1), "done")
    agent, half = Agent("a", tools=[bank.pay]), SimpleNamespace(invoke_model=whole.invoke_model)
    with pytest.raises(ConfigurationError, match="no invoke_tool"):
        await agent.run("go", session=Session("r", half, store))
    await agent.run(session=Session("r", whole, store, accept_changes=True))
    assert bank.ledger == [1]


async def test_a_wrapper_that_puts_bare_text_in_a_result_does_not_lose_it():
    class Redacting(FakeGateway):
        async def invoke_tool(self, call, ctx):
            return ToolResult(call.id, (await super().invoke_tool(call, ctx)).text[:4])

    session = Session("r", Redacting(calls("pay", euros=1), "done"))
    (result,) = results(await steps_of(Agent("a", tools=[Bank().pay]).run("go", session=session)))
    assert result.text == "paid"


def test_a_run_is_a_coroutine():
    def run():
        return Agent("a").run("go", session=Session(gateway=FakeGateway("done")))

    async def in_tasks():
        async with asyncio.TaskGroup() as group:
            kept, cancelled = group.create_task(run()), group.create_task(run())
            cancelled.cancel()
        return kept.result().output, cancelled.cancelled()

    assert asyncio.run(run()).output == "done" and asyncio.run(in_tasks()) == ("done", True)


@pytest.mark.parametrize(
    "own", ["Be kind.", property(lambda self: "Be kind."), lambda self: "Be kind."]
)
async def test_a_subclass_may_bring_its_instructions(own):
    gateway = Spy("done")
    await type("Kind", (Agent,), {"instructions": own})("a").run(
        "go", session=Session("r", gateway)
    )
    assert gateway.requests[0].system == "Be kind."
