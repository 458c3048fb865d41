import itertools
import json
import sqlite3
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel, SecretStr

from synaptum import ConfigurationError, Image, Risk, Session, Text, ToolResult, tool, workflow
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


class Rows:
    def __iter__(self):
        return iter(range(3))

    def __repr__(self):
        return "<Rows [0, '...(remaining elements truncated)...']>"


def joined():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("SELECT 1 AS id, 2 AS id").fetchone()


DAY = np.datetime64("2026-01-31", "ns")
MIDNIGHT = "2026-01-31T00:00:00.000000000"


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (lambda: pd.DataFrame({"a": [1, 2]}), {"a": {"0": 1, "1": 2}}),
        (
            lambda: pd.DataFrame({"a": [1, 2]}, index=[0, 0]),
            {"index": [0, 0], "columns": ["a"], "data": [[1], [2]]},
        ),
        (
            lambda: pd.DataFrame([[1, 2.5]], columns=["a", "a"]),
            {"index": [0], "columns": ["a", "a"], "data": [[1, 2.5]]},
        ),
        (lambda: pd.Series([1, 2], index=["a", "a"]), {"index": ["a", "a"], "data": [1, 2]}),
        (lambda: [pd.NA, pd.NaT, pd.Timestamp(DAY)], [None, None, "2026-01-31T00:00:00"]),
        (lambda: pl.DataFrame({"n": range(40)}), [{"n": n} for n in range(40)]),
        (lambda: {"s": pl.Series(range(40))}, {"s": list(range(40))}),
        (
            lambda: [DAY, np.array([[DAY]]), np.timedelta64(5, "ns")],
            [MIDNIGHT, [[MIDNIGHT]], "5 nanoseconds"],
        ),
        (
            lambda: np.array([(1, DAY)], dtype=[("n", "i4"), ("on", "M8[ns]")]),
            [{"n": 1, "on": MIDNIGHT}],
        ),
        (lambda: [np.arange(2_000), np.longdouble(1.5)], [list(range(2_000)), "1.5"]),
        (lambda: {1: "a", "1": "b"}, [["1", "a"], ["1", "b"]]),
        (joined, [["id", 1], ["id", 2]]),
        (Rows, [0, 1, 2]),
    ],
)
async def test_tables_and_arrays_arrive_whole(make, data):
    assert json.loads((await call_once(tool(make, name="f"))).text) == data


async def test_a_shortened_description_is_marked():
    result = await call_once(tool(lambda: SimpleNamespace(n=np.arange(2_000)), name="f"))
    assert "may leave data out" in result.text


def half():
    yield "first"
    raise OSError("the disk went away")


async def stream():
    yield 1


@pytest.mark.parametrize("risk", [Risk.READ, Risk.WRITE])
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (half, ["disk went away", "first"]),
        (lambda: range(10**12), ["more than 1,000,000 items"]),
        (lambda: pl.LazyFrame({"a": [1]}), ["collect()"]),
        (stream, ["async_generator"]),
        (deep, ["nested"]),
    ],
)
async def test_a_result_that_cannot_be_read_fails_only_a_tool_that_reads(make, words, risk):
    result = await call_once(tool(lambda: {"id": "R-7", "rows": make()}, name="f", risk=risk))
    assert all(each in result.text for each in [*words, "R-7"])
    assert result.is_error == (risk is Risk.READ) != result.text.startswith("The tool ran")


async def test_a_workflow_never_takes_half_a_result_for_the_value_or_repeats_its_effect():
    ran = []
    export = tool(lambda: ran.append(1) or half(), name="export", risk=Risk.WRITE)

    @workflow
    async def job(flow):
        return await flow.call(export)

    session = Session("r")
    for _ in range(2):
        with pytest.raises(ConfigurationError, match=r"The tool ran.*disk went away"):
            await job.run("go", session=session)
    assert ran == [1]
