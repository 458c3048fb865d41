import itertools
import sqlite3
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath
from uuid import UUID

import pytest
from pydantic import BaseModel, SecretStr

from synaptum import Image, Risk, Text, ToolResult, tool
from tests.support import call_once


class Colour(Enum):
    RED = "red"


@dataclass
class Line:
    price: Decimal
    on: date


class Account(BaseModel):
    lines: list[Line]
    password: SecretStr


class Hostile:
    def __repr__(self):
        raise RuntimeError


def circular():
    items = [1]
    items.append(items)
    return items


def deep():
    value = []
    for _ in range(5_000):
        value = [value]
    return value


def row():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("SELECT 1 AS n").fetchall()


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: "año", "año"),
        (lambda: None, "null"),
        (lambda: Decimal("1.10"), "1.10"),
        (lambda: 10**30, "1" + "0" * 30),
        (lambda: {Colour.RED: {3, 1}, (1, 2): b"\xff"}, '{"red":[1,3],"[1,2]":"base64:/w=="}'),
        (lambda: [float("nan"), float("-inf")], '["nan","-inf"]'),
        (lambda: [PurePosixPath("a/b"), timedelta(hours=1)], '["a/b","1:00:00"]'),
        (lambda: UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (lambda: namedtuple("P", "x")(1), '{"x":1}'),
        (
            lambda: Account(lines=[Line(Decimal(2), date(2026, 1, 31))], password="x"),
            '{"lines":[{"price":"2","on":"2026-01-31"}],"password":"**********"}',
        ),
        (lambda: (n * 2 for n in range(3)), "[0,2,4]"),
        (lambda: {"k": "x\ud83d\0"}, '{"k":"x\ufffd\\u0000"}'),
        (lambda: [Hostile(), object()], '["<Hostile object>","<object object>"]'),
        (circular, '[1,"<circular reference>"]'),
        (row, '[{"n":1}]'),
        (lambda: ToolResult.of("", "as given"), "as given"),
    ],
)
async def test_any_return_value_reaches_the_model(make, text):
    result = await call_once(tool(make, name="f", risk=Risk.DESTRUCTIVE))
    assert (result.text, result.is_error) == (text, False)


@pytest.mark.parametrize(
    "make", [deep, lambda: 10**5000, lambda: itertools.repeat(0), lambda: Image("no bytes!", 3)]
)
async def test_no_return_value_can_end_a_run_after_its_effect(make):
    result = await call_once(tool(make, name="f", risk=Risk.DESTRUCTIVE))
    assert result.text and not result.is_error


async def test_images_stay_images():
    picture = Image(b"\x89PNG", "image/png")
    result = await call_once(tool(lambda: ["the chart", picture], name="f"))
    assert result.content == (Text("the chart"), picture)


async def test_what_a_plain_function_returns_is_read_on_its_own_thread():
    @tool
    def query():
        db = sqlite3.connect(":memory:")
        return itertools.chain(db.execute("SELECT 1, 2"), iter(db.close, None))

    assert (await call_once(query)).text == "[[1,2]]"
