"""The script that `synaptum script` prints gives the run's replies again."""

from contextlib import suppress
from decimal import Decimal

import pytest

from synaptum import (
    Agent,
    ContextOverflow,
    Finish,
    Limits,
    Message,
    ModelStep,
    ProviderError,
    Reasoning,
    Response,
    Role,
    Session,
    Text,
    ToolCall,
    tool,
    workflow,
)
from synaptum.testing import FakeGateway, calls, says, together

AWKWARD = "'''\"\"\" \\ {x} \r\n\x1b[2J\u202e\x00 año 🙂\n__import__('os').abort()"


@tool(idempotent=True)
async def look(what: object = None, amount: Decimal = Decimal()) -> str:
    return f"{what} {amount} " + "and so on " * 200


agent = Agent("desk", tools=[look], limits=Limits(max_retry_wait=0))


def reply(*parts, **facts):
    return Response(Message(Role.ASSISTANT, parts), **facts)


def seen(run):
    replies = [s.response for s in run.steps if isinstance(s, ModelStep) and s.response]
    said = [
        (r.message.text, r.finish, [(c.name, c.arguments, c.malformed) for c in r.message.calls])
        for r in replies
    ]
    results = [result.text for message in run.messages for result in message.results]
    return run.status, said, results, [seen(child) for child in run.children.values()]


async def recorded_and_replayed(cli, db, agent, model, tasks=("Go.",)):
    async def play(run_id, gateway):
        for task in tasks:
            with suppress(ProviderError):
                await agent.run(task, session=Session(run_id, gateway, db), follow_up=True)
        return seen(await db.load(run_id))

    recorded, names = await play("real", model), {}
    printed = await cli("script", "real")
    assert printed.code == 0
    exec(printed.out, names)
    return printed, recorded, await play("again", names["model"])


async def test_an_ordinary_run_reads_as_if_written_by_hand(cli, db):
    first = reply(Reasoning("Hm."), ToolCall("x", "look", {"what": ["a", None]}))
    model = FakeGateway(first, ProviderError("busy", retryable=True), "Done.")
    printed, recorded, again = await recorded_and_replayed(cli, db, agent, model)
    assert printed.out == (
        "from synaptum.testing import calls, says, scripted_or_live\n\n"
        "model = scripted_or_live(calls('look', what=['a', None]), says('Done.'))\n"
    )
    assert recorded == again


SCRIPTS = {
    "awkward text": [together(says(AWKWARD), calls("look", what={AWKWARD: AWKWARD})), AWKWARD],
    "odd names": [
        *(calls("look", **{name: 1}) for name in ("from", "a-b", "ﬁ", "__debug__", "tool", "")),
        calls(AWKWARD),
        "Done.",
    ],
    "malformed": [reply(Text("So:"), ToolCall("", "look", malformed='{"a')), "Done."],
    "long number": [reply(ToolCall.parse("", "look", '{"amount": 0.12345678901234567890}')), "Ok"],
    "cut off": [
        reply(ToolCall("", "look"), finish=Finish.LENGTH),
        says("Do", finish=Finish.LENGTH),
        "Done.",
    ],
    "overflow": [*(calls("look", what=n) for n in range(6)), ContextOverflow("long"), "Done."],
    "failed": [calls("look"), ProviderError("no credit")],
}


@pytest.mark.parametrize("name", SCRIPTS)
async def test_any_run_is_repeated_by_its_script(name, cli, db):
    printed, recorded, again = await recorded_and_replayed(
        cli, db, agent, FakeGateway(*SCRIPTS[name])
    )
    assert recorded == again
    assert printed.out.replace("\n", "").isprintable()


async def test_a_conversation_keeps_its_summary(cli, db):
    model = FakeGateway(*["word " * 900] * 4, ContextOverflow("long"), "Bye.", summary="We spoke.")
    printed, recorded, again = await recorded_and_replayed(cli, db, agent, model, "abcde")
    assert "summary='We spoke.'" in printed.out
    assert recorded == again


@pytest.mark.parametrize("briefs", [("a", "b"), ("a", "a")])
async def test_a_sub_agent_has_a_script_for_each_brief(briefs, cli, db):
    @workflow
    async def both(flow, task: str) -> list[str]:
        return [await flow.run(agent, brief) for brief in briefs]

    answers = iter(["one", "two"])
    model = FakeGateway(delegates={"desk": [lambda request: next(answers)]})
    printed, recorded, again = await recorded_and_replayed(cli, db, both, model)
    assert (recorded == again) is (briefs == ("a", "b"))
    assert ("desk replied in several ways to 'a'" in printed.err) is (briefs == ("a", "a"))


async def test_a_run_with_no_reply_has_no_script(cli, db):
    with pytest.raises(ProviderError):
        await agent.run("Go.", session=Session("r", FakeGateway(ProviderError("down")), db))
    assert "No model has replied" in (await cli("script", "r")).error()
