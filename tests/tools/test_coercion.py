"""Arguments in the forms that models really send them, from their text to the tool."""

import functools
import json
import uuid
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, StrictInt

from synaptum import (
    Agent,
    Message,
    Response,
    Risk,
    Role,
    Session,
    SqliteCheckpointer,
    Suspended,
    ToolCall,
    control,
    tool,
    workflow,
)
from synaptum.policies import require_approval
from synaptum.testing import FakeClock, FakeGateway, calls
from tests.support import call_once

LONG = "1.000000000000000001"


def writes(name, text):
    return Response(Message(Role.ASSISTANT, (ToolCall.parse("c", name, text),)))


def taking(kind, **options):
    def take(v):
        return repr(v)

    take.__annotations__ = {"v": kind}
    return tool(take, **options)


class Pay(BaseModel):
    kind: Literal["pay"]
    amount: Decimal = Field(alias="Amount")


class Note(BaseModel):
    kind: Literal["note"]
    amount: float = Field(alias="Amount")


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    n: int


class Renamed(BaseModel):
    n: int = Field(validation_alias="in", serialization_alias="out")
    deep: int = Field(0, validation_alias=AliasPath("a", "b"))


@dataclass
class Leg:
    start: Annotated[str, Field(alias="from")]


@dataclass
class Tree:
    price: Decimal
    children: "list[Tree]"


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (list[int], '" [2, 3]"', [2, 3]),
        (list[int] | None, '"[2]"', [2]),
        (dict[str, list[int]], r'"{\"a\": \"[1]\"}"', {"a": [1]}),
        (list[Leg], r'["{\"from\": \"[1]\"}"]', [Leg("[1]")]),
        (str, '"[4]"', "[4]"),
        (list[int] | str, '"[4]"', "[4]"),
        (Any, '"[4]"', "[4]"),
        (dict[str, Any], '{"a": "[4]", "b": "5"}', {"a": "[4]", "b": "5"}),
        (Annotated[list[int], BeforeValidator(json.loads)], '"[4]"', [4]),
        (Decimal, LONG, Decimal(LONG)),
        (Decimal, "19.90", Decimal("19.90")),
        (Decimal, "1" * 30, Decimal("1" * 30)),
        (Annotated[Decimal, Field(gt=1)] | None, LONG, Decimal(LONG)),
        (Annotated[Decimal, BeforeValidator(lambda v: v)], LONG, Decimal(LONG)),
        (list[Decimal], f'"[{LONG}]"', [Decimal(LONG)]),
        (Pay | Note, f'{{"kind": "pay", "Amount": {LONG}}}', Pay(kind="pay", Amount=LONG)),
        (Pay, f'{{"kind": "pay", "amount": {LONG}}}', Pay(kind="pay", Amount=LONG)),
        (
            Tree,
            f'{{"price": 1, "children": [{{"price": {LONG}, "children": []}}]}}',
            Tree(Decimal(1), [Tree(Decimal(LONG), [])]),
        ),
        (float, LONG, 1.0),
        (float | str, LONG, 1.0),
        (Any, f"[{LONG}]", [1.0]),
        (int, "9007199254740993.0", 9007199254740993),
        (Renamed, '{"in": 1, "deep": 2}', Renamed(**{"in": 1, "a": {"b": 2}})),
    ],
)
async def test_the_tool_gets_what_the_model_meant(kind, text, value):
    result = await call_once(taking(kind, risk=Risk.WRITE), writes("take", f'{{"v": {text}}}'))
    assert result.text == repr(value)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (list[int], "[1,"),
        (list[int], "[true]"),
        (list[float], "[1e999]"),
        (list[Any], "[" * 5_000 + "]" * 5_000),
        (list[int], '{"a": 1}'),
        (StrictInt, "5"),
        (Strict, {"n": "5"}),
        (Renamed, {"n": True}),
        (Renamed, {"in": 1, "n": 2}),
    ],
    ids=lambda each: str(each)[:20],
)
async def test_what_is_wrong_in_any_form_is_refused(kind, value):
    result = await call_once(taking(kind), v=value)
    assert result.is_error and "invalid arguments" in result.text


class Line(BaseModel):
    price: Decimal
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    renamed: Renamed = Field(default_factory=lambda: Renamed(**{"in": uuid.uuid4().int % 10**9}))


@pytest.mark.parametrize("in_catalogue", [False, True])
async def test_the_approver_and_every_attempt_get_the_same_values(in_catalogue, tmp_path):
    got = []

    @tool(risk=Risk.WRITE, idempotent=True)
    def pay(amount: Decimal, lines: list[Line], to_: Annotated[int, Field(alias="to")] = 0):
        got.append((amount, lines, to_))
        if len(got) == 1:
            raise OSError("try again")

    text = f'{{"amount": {LONG}, "lines": "[{{\\"price\\": 0.10}}]", "to": "7"}}'
    reply = writes("pay", text)
    if in_catalogue:
        reply = writes("call_tool", f'{{"name": "pay", "arguments": {text}}}')
    offered = {"catalogue" if in_catalogue else "tools": [pay]}
    agent = Agent("a", **offered, policy=require_approval(Risk.WRITE))
    store = SqliteCheckpointer(tmp_path / "runs.db")
    store.clock = FakeClock()
    with pytest.raises(Suspended) as caught:
        await agent.run("go", session=Session("r", FakeGateway(reply), store))
    (asked,) = caught.value.pending
    await control.approve(store, "r", asked.step_id, by="operator")
    await agent.run("go", session=Session("r", FakeGateway(reply, "done"), store))
    await store.close()

    assert (asked.arguments["amount"], asked.arguments["to"]) == (LONG, 7)
    assert asked.arguments["lines"][0]["price"] == "0.10"
    assert got == [(Decimal(LONG), [Line(**asked.arguments["lines"][0])], 7)] * 2


async def test_an_approver_sees_a_plain_tools_quoted_value_converted():
    agent = Agent("a", tools=[taking(bool, risk=Risk.WRITE)], policy=require_approval(Risk.WRITE))
    with pytest.raises(Suspended) as caught:
        await agent.run("go", session=Session("r", FakeGateway(calls("take", v="off"))))
    assert caught.value.pending[0].arguments == {"v": False}


async def test_a_workflow_passes_and_gets_back_typed_values():
    @tool
    def echo(leg: Leg, pay: Pay, renamed: Renamed) -> tuple[Leg, Pay, Renamed]:
        return leg, pay, renamed

    sent = Leg("x"), Pay(kind="pay", Amount=LONG), Renamed(**{"in": 1, "a": {"b": 2}})

    @workflow
    async def job(flow) -> tuple[Leg, Pay, Renamed]:
        return await flow.call(echo, leg=sent[0], pay=sent[1], renamed=sent[2])

    assert (await job.run("go", session=Session("r"))).output == sent


def search(api_key: str, query: str) -> str:
    """Search."""
    return f"{query} {api_key}"


def swapped(query: str, api_key: str) -> str:
    """Search."""
    return search(api_key, query)


def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


class Client:
    """Search."""

    def _search(self, query: str, api_key: str) -> str:
        """Search."""
        return search(api_key, query)

    search = __call__ = functools.partialmethod(_search, api_key="hunter2")


BOUND = functools.partial(swapped, api_key="hunter2")


@pytest.mark.parametrize(
    "function",
    [
        logged(BOUND),
        functools.partial(logged(logged(BOUND))),
        functools.lru_cache(BOUND),
        logged(functools.partial(search, "hunter2")),
        functools.update_wrapper(functools.partial(search, "hunter2"), search),
        logged(functools.update_wrapper(functools.partial(swapped, api_key="hunter2"), swapped)),
        logged(Client().search),
        Client(),
    ],
)
async def test_a_bound_argument_is_out_of_the_models_reach(function):
    made = tool(function, name="search")
    assert (made.description, made.parameters["properties"]) == (
        "Search.",
        {"query": {"type": "string"}},
    )
    assert (await call_once(made, query="q")).text == "q hunter2"
    assert (await call_once(made, query="q", api_key="mine")).is_error
