from __future__ import annotations

import functools
import json
import socket
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from synaptum import (
    Agent,
    ConfigurationError,
    Message,
    Response,
    Role,
    ToolCall,
    ToolContext,
    tool,
)
from synaptum.testing import calls
from tests.support import call_once


class Size(Enum):
    SMALL = "small"


@dataclass
class Point:
    x: int
    title: str = "origin"


@dataclass
class Node:
    children: list[Node] = field(default_factory=list)


class Order(BaseModel):
    at: Point
    rush: bool = False


def test_the_schema_comes_from_the_signature_the_annotations_and_the_docstring():
    @tool
    def move(to: Annotated[Point, "Where to"], ctx: ToolContext, speed: int = 1) -> None:
        """Move the arm.

        Args:
            speed: Steps per
                second.
        """

    assert (move.name, move.description) == ("move", "Move the arm.")
    assert move.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["to"],
        "properties": {
            "to": {
                "type": "object",
                "description": "Where to",
                "required": ["x"],
                "properties": {
                    "x": {"type": "integer"},
                    "title": {"type": "string", "default": "origin"},
                },
            },
            "speed": {"type": "integer", "description": "Steps per second.", "default": 1},
        },
    }


async def test_arguments_arrive_as_their_declared_types():
    @dataclass
    class Local:
        n: int

    got = []

    @tool
    def take(a: Order, b: Size, c: date, d: Decimal, /, e: Node, *, f: Local, g: set[int]):
        got.extend([a, b, c, d, e, f, g])

    await call_once(
        take, a={"at": {"x": 1}}, b="small", c="2026-01-31", d=19.99, e={"children": [{}]},
        f={"n": "3"}, g=[1, 1],
    )  # fmt: skip
    assert got == [
        Order(at=Point(1)), Size.SMALL, date(2026, 1, 31), Decimal("19.99"), Node([Node()]),
        Local(3), {1},
    ]  # fmt: skip
    assert list(take.parameters["$defs"]) == ["Node"]


@pytest.mark.filterwarnings("error")
async def test_any_parameter_name_works():
    @tool
    def odd(model_config: str, json: str, _path: str, name: str, id: str, tool: str):
        return model_config + json + _path + name + id + tool

    names = dict(zip(odd.parameters["properties"], "abcdef", strict=True))
    assert (await call_once(odd, **names)).text == "abcdef"


@tool
def switch(
    a: int | None,
    on: bool = False,
    ratio: float = 0.5,
    day: date | None = None,
    order: Order | None = None,
    mode: Literal["x", "y"] = "x",
    n: int = Field(5, gt=0),
):
    return f"{a!r} {on!r} {n}"


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ({"a": None}, "None False 5"),
        ({"a": 2.0, "on": "false"}, "2 False 5"),
        ({"a": "7", "on": 1, "n": 2}, "7 True 2"),
    ],
)
async def test_what_can_be_converted_without_loss_is(arguments, outcome):
    assert (await call_once(switch, **arguments)).text == outcome


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "a: is required"),
        ({"a": 1, "on": None}, "on: Input should be a valid boolean"),
        ({"a": 2.5}, "fractional part"),
        ({"a": True}, "a: Input should be a number (got true)"),
        ({"a": float("nan")}, "one JSON object"),
        ({"a": 1, "ratio": "NaN"}, "ratio:"),
        ({"a": 1, "ratio": "1e999"}, "finite"),
        ({"a": 1, "day": 86400}, "day:"),
        ({"a": 1, "day": "86400"}, "day:"),
        ({"a": 1, "n": 0}, "greater than 0"),
        ({"a": 1, "mode": "z"}, "'x' or 'y'"),
        ({"a": 1, "days": 30}, "unknown argument 'days'; switch takes a, on, ratio"),
        ({"a": 1, "order": {"at": {"x": 1}, "rsuh": True}}, "order.rsuh: is not a known name"),
        ({"a": 1, "order": {"at": {"x": True}}}, "order.at.x:"),
    ],
)
async def test_bad_arguments_go_back_to_the_model(arguments, complaint):
    result = await call_once(switch, **arguments)
    assert result.is_error and complaint in result.text


async def test_a_model_that_welcomes_unknown_fields_gets_them():
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")
        a: int

    @tool
    def take(value: Open):
        return value

    assert (await call_once(take, value={"a": 1, "b": 2})).text == '{"a":1,"b":2}'


@pytest.mark.parametrize("raw", ["[]", "7", '"x"', '["' + "x" * 50_000 + '"]'])
async def test_json_that_is_not_an_object_gets_a_short_error(raw):
    reply = Response(Message(Role.ASSISTANT, (ToolCall.parse("c", "switch", raw),)))
    result = await call_once(switch, reply)
    assert result.is_error and raw[:20] in result.text and len(result.text) < 250


async def test_an_unknown_tool_is_answered_with_the_known_ones():
    result = await call_once(switch, calls("swap"))
    assert result.is_error and "no tool called 'swap'. The tools are: switch." in result.text


async def test_methods_partials_and_wrapped_functions():
    class Shop:
        def price(self, item: str, key: str = "") -> str:
            """The price."""
            return item + key

    def logged(function):
        return functools.wraps(function)(lambda **kwargs: function(**kwargs))

    @logged
    async def wrapped(item: str) -> str:
        return item

    partial = tool(functools.partial(Shop().price, key="secret"))
    assert (partial.name, partial.description) == ("price", "The price.")
    assert "secret" not in str(partial.parameters)
    assert (await call_once(partial, item="a")).text == "asecret"
    assert (await call_once(tool(wrapped), item="b")).text == "b"


def unresolved(box: Missing): ...  # noqa: F821
def opaque(n: int, link: socket.socket): ...
def variadic(**options: int): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (unresolved, "'box'.*Missing"),
        (opaque, "'link'.*deps"),
        (variadic, "'options'.*variadic"),
        (generator, "generator"),
        (lambda: 1, "name="),
        ("search", "name="),
    ],
)
def test_what_cannot_be_a_tool_fails_at_definition(function, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        tool(function)


def test_names_become_legal_and_stay_distinct():
    names = ["a.b", "a_b", "x" * 70 + "1", "x" * 70 + "2", "añadir"]
    legal = [tool(lambda: 1, name=name).name for name in names]
    assert len(set(legal)) == 5 and legal[1] == "a_b"
    assert all(len(n) <= 64 and n.isascii() and n.replace("_", "").isalnum() for n in legal)


def test_a_duplicate_or_undecorated_tool_fails_at_setup():
    with pytest.raises(ConfigurationError, match="Two tools are called 'f'"):
        Agent("a", tools=[tool(lambda: 1, name="f"), tool(lambda: 2, name="f")])
    with pytest.raises(ConfigurationError, match="opaque is not a tool"):
        Agent("a", tools=[opaque])


def test_a_tool_can_be_called_as_its_function():
    assert switch(1, n=2) == "1 False 2"
    assert tool(switch, name="other").parameters == switch.parameters


def test_a_plain_signature_gets_the_schema_that_pydantic_would_give_without_importing_it():
    def plain(a: Annotated[str, "A"], b: int, c: float = 0.5, d: bool = False): ...
    def mixed(a: Annotated[str, "A"], b: int, c: float = 0.5, d: bool = False, e: Size = None): ...

    by_pydantic = tool(mixed).parameters
    del by_pydantic["properties"]["e"]
    assert json.dumps(tool(plain).parameters) == json.dumps(by_pydantic)
    program = (
        "import sys, synaptum\n@synaptum.tool\ndef f(a: int): ...\nprint('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


async def test_a_plain_signature_converts_and_refuses_like_any_other():
    @tool
    def plain(n: int, x: float = 0.5):
        return repr((n, x))

    assert (await call_once(plain, n="2", x=1)).text == "(2, 1.0)"
    assert "should be a number" in (await call_once(plain, n=True)).text
    assert "n: is required" in (await call_once(plain, x=1.5)).text


@pytest.mark.parametrize(
    ("notes", "rest"),
    [
        ("Args:\n    n: A\n        count.\n", "Note:\n    Not on Sundays.\n\nAsk first."),
        ("Parameters\n----------\nn : int\n    A count.\n", "Notes\n-----\nNot on Sundays."),
        (":param n: A\n    count.\n:type n: int", ":raises ValueError: On Sundays."),
    ],
)
def test_the_model_reads_all_of_a_docstring_around_its_parameters(notes, rest):
    def ship(n: int) -> None: ...

    ship.__doc__ = f"Ship it.\n\n{notes}\n{rest}"
    assert tool(ship).description == f"Ship it.\n\n{rest}"
    assert tool(ship).parameters["properties"]["n"]["description"] == "A count."
