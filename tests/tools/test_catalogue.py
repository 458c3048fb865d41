import json

import pytest

from synaptum import Agent, ConfigurationError, Session, Suspended, control, tool
from synaptum.policies import require_approval
from synaptum.testing import calls
from tests.support import Bank, Spy, results, steps_of


def catalogue(size):
    def report(month: int) -> str:
        """Get a monthly report."""

    def refund(order_id: str) -> str:
        """Give a customer's money back."""

    return [
        *(tool(report, name=f"report_{n}") for n in range(size)),
        tool(refund, name="refundOrder"),
    ]


async def test_hundreds_of_tools_cost_the_same_small_prefix_and_can_be_found():
    prefixes = []
    for size in (1, 200):
        gateway = Spy(calls("search_tools", query="refunding orders"), "done")
        await Agent("a", catalogue=catalogue(size)).run("go", session=Session("r", gateway))
        (found,) = json.loads(gateway.requests[1].messages[-1].results[0].text)
        assert found["name"] == "refundOrder" and "order_id" in found["parameters"]["properties"]
        prefixes += [request.tools for request in gateway.requests]
    assert prefixes == [prefixes[0]] * 4 and len(prefixes[0]) == 2


@pytest.mark.parametrize("arguments", [{"euros": 5}, '{"euros": 5}'])
async def test_a_call_keeps_its_own_tools_risk_and_approval(store, arguments):
    bank = Bank()
    agent = Agent("a", catalogue=[bank.pay], policy=require_approval())
    session = Session("r", Spy(calls("call_tool", name="pay", arguments=arguments), "done"), store)
    with pytest.raises(Suspended) as caught:
        await agent.run("go", session=session)
    (asked,) = caught.value.pending
    assert (asked.tool, asked.arguments["euros"], bank.ledger) == ("pay", 5, [])
    await control.approve(store, "r", asked.step_id, by="finance")
    await agent.run(session=session)
    assert bank.ledger == [5]
    assert session.gateway.requests[1].messages[1].calls[0].name == "call_tool"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"name": "pay", "arguments": {"euros": "lots"}}, "euros: Input should be a valid integer"),
        ({"name": "pay", "arguments": [5]}, "one JSON object"),
        ({"name": "pay", "euros": 5}, "unknown argument 'euros'"),
        ({"name": "steal"}, "no tool called 'steal'"),
        ({"name": "call_tool", "arguments": {"name": "pay"}}, "not in the catalogue"),
    ],
)
async def test_and_its_validation(arguments, complaint):
    bank, session = Bank(), Session("r", Spy(calls("call_tool", **arguments), "done"))
    (result,) = results(await steps_of(Agent("a", catalogue=[bank.pay]).run("go", session=session)))
    assert result.is_error and complaint in result.text and bank.ledger == []


def test_a_tool_cannot_take_a_built_in_name():
    with pytest.raises(ConfigurationError, match="Two tools are called 'recall'"):
        Agent("a", tools=[tool(lambda: 1, name="recall")], recall=True)
