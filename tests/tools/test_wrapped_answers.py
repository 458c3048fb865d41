from dataclasses import dataclass
from decimal import Decimal

import pytest

from synaptum import Agent, Session
from synaptum.testing import FakeGateway


@dataclass
class City:
    name: str = ""


@dataclass
class Trip:
    cities: list[City]
    note: str = ""


@dataclass
class Lists:
    keep: list[int] | None = None
    drop: list[int] | None = None


async def answer(output, *texts):
    session = Session("r", FakeGateway(*texts))
    return (await Agent("a", output=output).run("go", session=session)).output


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (Trip, '[{"name": "Oslo"}]', Trip([City("Oslo")])),
        (Trip, 'Here:\n```json\n[{"name": "Oslo"}]\n```', Trip([City("Oslo")])),
        (Trip, '{"trip": {"cities": []}}', Trip([])),
        (Trip, '{"cities": "[]"}', Trip([])),
        (City, '[{"name": "Oslo"}]', City("Oslo")),
        (City | None, '{"name": "Oslo"}', City("Oslo")),
        (list[City], '{"cities": [{"name": "Oslo"}]}', [City("Oslo")]),
        (int, '{"answer": 3}', 3),
        (int, '{"answer": {"value": 3}}', 3),
        (dict[str, dict[str, int]], '{"a": {"b": 1}}', {"a": {"b": 1}}),
        (Decimal, "1.000000000000000001", Decimal("1.000000000000000001")),
    ],
)
async def test_an_answer_that_is_right_but_for_its_wrapping_is_accepted(output, text, value):
    assert await answer(output, text) == value


@pytest.mark.parametrize(
    ("output", "text", "second", "value"),
    [
        (Lists, "[1]", '{"drop": [2]}', Lists(drop=[2])),
        (City, '[{"name": "a"}, {"name": "b"}]', '{"name": "c"}', City("c")),
        (City, '{"unknown": {}}', '{"name": "c"}', City("c")),
        (City, '{"a": {"name": "a"}, "b": 1}', '{"name": "c"}', City("c")),
        (bool, '{"not_spam": true}', "false", False),
        (list[str], '{"errors": ["no access"]}', '["a"]', ["a"]),
        (dict[str, dict | int] | None, '{"a": {"b": 1}}', "null", None),
    ],
)
async def test_an_answer_that_could_mean_something_else_is_sent_back(output, text, second, value):
    assert await answer(output, text, second) == value
