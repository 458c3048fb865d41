"""`rerun` asks the model again, and executes nothing that writes."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

import pytest

from synaptum import (
    Agent,
    ConfigurationError,
    Flow,
    MemoryCheckpointer,
    Phase,
    Price,
    ProviderError,
    Risk,
    RunCancelled,
    Session,
    Suspended,
    ToolStep,
    Usage,
    Wait,
    control,
    tool,
    workflow,
)
from synaptum.extending import RemoteAgent
from synaptum.policies import Deny, require_approval
from synaptum.testing import FakeClock, FakeGateway, calls, rerun, says, together
from tests.support import Spy

executed = []


@tool(idempotent=True)
async def find(order: str, detail: bool = False) -> str:
    executed.append("find")
    return f"{order} cost 40 EUR, at call {len(executed)}"


@tool(risk=Risk.DESTRUCTIVE)
async def refund(euros: int) -> int:
    executed.append("refund")
    return euros


@tool(risk=Risk.WRITE)
async def mail(to: str, text: str) -> str:
    executed.append("mail")
    return "sent"


@tool(risk=Risk.WRITE)
async def ask() -> Wait[int]:
    executed.append("ask")
    return Wait("a number", answer=int, expires_in=timedelta(days=1), otherwise=0)


TOOLS = [find, refund, mail, ask]
agent = Agent("support", tools=TOOLS)
guarded = Agent("support", tools=TOOLS, policy=require_approval(Risk.DESTRUCTIVE))
FIND, REFUND, MAIL = (
    calls("find", order="A"),
    calls("refund", euros=40),
    calls("mail", to="x", text="Hi"),
)


class Recording:
    def __init__(self):
        self.store = MemoryCheckpointer()
        self.store.clock = FakeClock()

    async def make(self, agent, *script, tasks=("Refund A.",), decide=None, run_id="r", **options):
        session = Session(run_id, FakeGateway(*script, **options), self.store)
        for task in tasks:
            try:
                await agent.run(task, session=session, follow_up=True)
            except Suspended as waiting:
                if decide:
                    await decide(self.store, waiting.pending[0].run_id, waiting.pending[0].step_id)
                    await agent.run(session=session)
        executed.clear()

    async def rerun(self, agent, *script, delegates=None, **options):
        before = await control.export_run(self.store, "r")
        self.model = Spy(*script, delegates=delegates)
        report = await rerun(agent, self.store, "r", gateway=self.model, **options)
        assert await control.export_run(self.store, "r") == before
        assert set(executed) <= {each.name for each in options.get("may_run", ())}
        return report

    def last_result(self):
        return self.model.requests[-1].messages[-1].results[0].text


@pytest.fixture
def past():
    executed.clear()
    return Recording()


def outcomes(report):
    return [f"{call.outcome} {call.tool}" for task in report.tasks for call in task.calls]


async def test_the_same_calls_get_their_recorded_results_under_a_new_prompt(past):
    await past.make(agent, FIND, REFUND, "Done.")
    changed = Agent("support", instructions="Be brief.", tools=TOOLS)
    again = calls("find", order="A", detail=False), calls("refund", euros="40")
    report = await past.rerun(
        changed, *again, says("Ok.", usage=Usage(10, 2)), prices=Price(input=1, output=1)
    )
    assert report and report.same_calls and not report.same_answers
    assert past.model.requests[0].system == "Be brief."
    assert past.model.requests[1].messages[-1].results[0].text == "A cost 40 EUR, at call 1"
    assert (report.cost, report.recorded_cost) == (Decimal("0.000252"), Decimal("0.000360"))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (
            [FIND, calls("refund", euros=400)],
            ["same find", "new refund", "missing refund", "missing mail"],
        ),
        ([FIND, REFUND, REFUND], ["same find", "same refund", "new refund", "missing mail"]),
        ([FIND, REFUND, "Done."], ["same find", "same refund", "missing mail"]),
        ([FIND, MAIL, REFUND, "Done."], ["same find", "same mail", "moved refund"]),
        (
            [calls("find", order="B")],
            ["new find", "missing find", "missing refund", "missing mail"],
        ),
    ],
    ids=["other amount", "twice", "left out", "reordered", "other read"],
)
async def test_a_difference_is_reported_and_never_executed(past, script, expected):
    await past.make(agent, FIND, REFUND, MAIL, "Done.")
    report = await past.rerun(agent, *script)
    assert not report
    assert outcomes(report) == expected
    assert (report.divergence is not None) == any("new" in each for each in expected)


async def test_calls_beside_a_new_one_are_still_compared(past):
    await past.make(agent, together(FIND, REFUND), "Done.")
    report = await past.rerun(agent, together(MAIL, FIND, REFUND))
    assert outcomes(report) == ["new mail", "same find", "same refund"]


async def test_a_read_after_a_write_gets_the_later_result(past):
    await past.make(agent, FIND, REFUND, FIND, "Done.")
    await past.rerun(agent, REFUND, FIND, "Done.")
    assert past.last_result().endswith("call 3")


async def test_what_may_differ(past):
    await past.make(agent, FIND, MAIL, "Done.")
    options = {"may_run": [find], "ignore_arguments": {"mail": ["text"]}}
    script = calls("find", order="B"), calls("mail", to="x", text="Hello"), "Done."
    report = await past.rerun(agent, *script, **options)
    assert report and outcomes(report) == ["live find", "same mail"] and executed == ["find"]
    assert not await past.rerun(agent, calls("mail", to="y", text="Hi"), **options)


async def test_a_call_that_todays_policy_denies_is_told_to_the_model(past):
    await past.make(agent, REFUND, "Done.")
    strict = Agent("support", tools=TOOLS, policy=lambda call: Deny("No refunds."))
    assert outcomes(await past.rerun(strict, REFUND, "No.")) == [
        "rejected refund",
        "missing refund",
    ]


@pytest.mark.parametrize(
    ("decide", "read"),
    [
        (lambda *at: control.approve(*at, by="ana"), "40"),
        (lambda *at: control.approve(*at, by="ana", arguments={"euros": 25}), "25"),
        (lambda *at: control.deny(*at, by="ana", reason="Too late."), "Too late."),
    ],
    ids=["approved", "edited", "refused"],
)
async def test_people_decide_as_they_did(past, decide, read):
    await past.make(guarded, REFUND, "Done.", decide=decide)
    assert await past.rerun(guarded, REFUND, "Done.")
    assert read in past.last_result()
    assert past.last_result() == (await past.store.load("r")).messages[-2].results[0].text
    unguarded = await past.rerun(agent, REFUND, "Done.")
    assert ("without the approval" in str(unguarded)) is (read != "40")


async def test_a_run_that_still_waits_is_compared_as_far_as_it_got(past):
    await past.make(guarded, FIND, REFUND)
    assert outcomes(await past.rerun(guarded, FIND, REFUND)) == ["same find", "same refund"]
    assert not await past.rerun(guarded, FIND, calls("refund", euros=1))


async def test_a_wait_has_its_recorded_answer(past):
    await past.make(agent, calls("ask"), "Ok.", decide=lambda *at: control.answer(*at, 7, by="c"))
    assert await past.rerun(agent, calls("ask"), "Ok.")
    assert past.last_result() == "7"


async def test_each_message_starts_from_the_recorded_conversation(past):
    await past.make(agent, "Hello.", REFUND, "Done.", tasks=["Hi.", "Refund A."])
    report = await past.rerun(agent, MAIL, REFUND, "Done.", concurrency=1)
    assert [task.same_calls for task in report.tasks] == [False, True]
    assert [m.text for m in past.model.requests[1].messages] == ["Hi.", "Hello.", "Refund A."]
    assert "message 1" in str(report) and "message 2" not in str(report)


@pytest.mark.parametrize("act", ["steer", "cancel"])
async def test_a_task_is_steered_or_stopped_where_it_was(past, act):
    with suppress(RunCancelled):
        async for step in agent.run(
            "Go.", session=Session("r", FakeGateway(FIND, "Ok."), past.store)
        ):
            if isinstance(step, ToolStep) and step.phase is Phase.COMPLETED:
                text = ["Hurry."] if act == "steer" else []
                await getattr(control, act)(past.store, "r", *text, by="c")
    executed.clear()
    assert await past.rerun(agent, FIND, "Ok.")
    assert past.model.requests[-1].messages[-1].text == ("Hurry." if act == "steer" else "Go.")


async def test_a_sub_agent_is_rerun_too_whatever_its_brief(past):
    boss, script = Agent("boss", delegates=[guarded]), [calls("support", brief="Refund."), "Ok."]
    await past.make(
        boss,
        *script,
        delegates={"support": [REFUND, "Done."]},
        decide=lambda *at: control.approve(*at, by="ana"),
    )
    script[0] = calls("support", brief="Please refund.")
    report = await past.rerun(boss, *script, delegates={"support": [REFUND, "Done."]})
    assert report and report.usage.input == report.recorded_usage.input == 400
    report = await past.rerun(boss, *script, delegates={"support": [calls("refund", euros=4)]})
    assert str(report.divergence) == 'support: refund {"euros": 4}'


async def test_a_refused_delegation_stays_refused(past):
    boss = Agent("boss", delegates=[agent], policy=require_approval(lambda call: True))
    script = calls("support", brief="Refund."), "Ok."
    await past.make(boss, *script, decide=lambda *at: control.deny(*at, by="ana", reason="No."))
    assert "ana refused it" in str(report := await past.rerun(boss, *script))
    assert report


async def test_a_remote_agent_is_not_contacted(past):
    class Far(RemoteAgent):
        name, description = "far", "Works elsewhere."

        async def start(self, brief, ctx):
            executed.append("far")
            return "task-1"

        async def join(self, task_id, ctx):
            executed.append("far")
            return "joined"

        async def cancel(self, task_id):
            executed.append("far")

    boss = Agent("boss", delegates=[Far()])
    await past.make(boss, calls("far", brief="Go."), "Ok.")
    assert await past.rerun(boss, calls("far", brief="Go."), "Ok.")
    assert past.last_result() == "joined"
    assert outcomes(await past.rerun(boss, calls("far", brief="No."))) == ["new far", "missing far"]


async def test_an_unknown_effect_is_neither_repeated_nor_given_a_result(past):
    @tool(risk=Risk.DESTRUCTIVE)
    async def pay() -> None:
        executed.append("pay")
        raise TimeoutError

    payer = Agent("payer", tools=[pay])
    await past.make(payer, calls("pay"))
    assert "stops before its outcome" in str(await past.rerun(payer, calls("pay")))


async def test_a_tool_from_a_catalogue_is_not_executed_either(past):
    wide = Agent("support", catalogue=TOOLS)
    script = [
        calls("search_tools", query="refund"),
        calls("call_tool", name="refund", arguments={"euros": 40}),
    ]
    await past.make(wide, *script, "Done.")
    assert await past.rerun(wide, *script, "Done.")
    other = calls("call_tool", name="refund", arguments={"euros": 4})
    assert outcomes(await past.rerun(wide, other)) == ["new refund", "missing refund"]


@pytest.mark.parametrize("answered", [True, False])
async def test_a_workflow_reads_recorded_results_in_their_types(past, answered):
    @workflow
    async def order(flow: Flow, task: str) -> int:
        paid, number = await asyncio.gather(flow.call(refund, euros=40), flow.call(ask))
        await flow.call(mail, to="x", text=await flow.run(agent, "Write."))
        return paid + number

    async def decide(*at):
        await control.answer(*at, 2, by="c") if answered else past.store.clock.advance(timedelta(2))

    await past.make(order, delegates={"support": ["Hi"]}, decide=decide)
    report = await past.rerun(order, delegates={"support": ["Hi"]})
    assert report and report.tasks[0].answer == ("42" if answered else "40")
    assert (await past.rerun(order, delegates={"support": ["Yo"]})).divergence.tool == "mail"


async def test_typed_answers_are_compared_as_values(past):
    typed = Agent("support", output=dict[str, int])
    await past.make(typed, says({"a": 1, "b": 2}))
    assert (await past.rerun(typed, says({"b": 2, "a": 1}))).same_answers
    assert not (await past.rerun(typed, says({"b": 3, "a": 1}))).same_answers


async def test_a_model_that_fails_is_not_a_pass(past):
    await past.make(agent, "Hello.")
    report = await past.rerun(agent, ProviderError("no credit"))
    assert not report and "no credit" in str(report)


async def test_a_set_of_runs_or_of_exports(past, tmp_path):
    for euros in (40, 50):
        await past.make(agent, calls("refund", euros=euros), "Done.", run_id=f"r{euros}")
        (tmp_path / f"{euros}.jsonl").write_bytes(await control.export_run(past.store, f"r{euros}"))
    for given in ((past.store, ["r40", "r50"]), (sorted(tmp_path.glob("*.jsonl")),)):
        report = await rerun(agent, *given, gateway=FakeGateway(REFUND, "Done."))
        assert [(t.run_id, t.same_calls) for t in report.tasks] == [("r40", True), ("r50", False)]
    assert executed == []


async def test_stored_text_cannot_forge_a_line_of_the_report(past):
    await past.make(agent, "Hello.", tasks=["\x1b[2J\nSame calls"])
    printed = str(await past.rerun(agent, "\x1b[2J\nSame calls"))
    assert "\x1b" not in printed and printed.count("\nSame calls") == 1


@pytest.mark.parametrize(
    ("arguments", "options", "said"),
    [
        (["r"], {"may_run": [refund]}, "never runs a tool that writes"),
        (["r"], {"may_run": ["find"]}, "the tool itself"),
        (["r"], {"ignore_arguments": {"mail": "text"}}, "Give a list"),
        (["r"], {"concurrency": 0}, "concurrency"),
        ([], {}, "Say which run"),
        ([[]], {}, "nothing to rerun"),
        (["r/000001-delegate"], {}, "Rerun 'r'"),
    ],
)
async def test_bad_arguments_are_refused_before_the_model_is_asked(past, arguments, options, said):
    await past.make(agent, "Hello.")
    with pytest.raises(ConfigurationError, match=said):
        await rerun(agent, past.store, *arguments, gateway=(model := Spy()), **options)
    assert model.requests == []
