import functools
from typing import Any

import pytest
from pydantic import BaseModel

from synaptum import ConfigurationError, Message, Response, Role, ToolCall, ToolContext, tool
from tests.support import call_once

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "default": 3}},
    "required": ["city"],
}


def echo(**arguments):
    return arguments


async def test_a_schema_and_a_description_replace_the_signature_and_the_docstring():
    made = tool(echo, description="The weather.", parameters=SCHEMA)
    for each in (made, tool(made, name="echo")):
        assert (each.description, each.parameters) == ("The weather.", SCHEMA)
        assert (await call_once(each, city="7", days="7")).text == '{"city":"7","days":7}'
    assert tool(lambda n=1: n, name="f", description="One.").description == "One."


async def test_a_named_parameter_gets_the_default_that_an_approver_is_shown():
    @tool(parameters=SCHEMA)
    def weather(city: "Missing", ctx: ToolContext, days=10):  # noqa: F821
        return f"{city} {days} {ctx.run_id}"

    assert (await call_once(weather, city="Oslo")).text == "Oslo 3 r"
    assert (await call_once(tool(echo, parameters=SCHEMA), city="Oslo")).text == '{"city":"Oslo"}'


@pytest.mark.parametrize(
    ("about", "text", "value"),
    [
        ({"type": "number"}, '"1.5"', 1.5),
        ({"type": "integer"}, "2.0", 2),
        ({"type": ["integer", "null"]}, '"2"', 2),
        ({"type": ["integer", "string"]}, '"2"', "2"),
        ({"type": "boolean"}, '"false"', False),
        ({"allOf": [{"$ref": "#/$defs/ids"}]}, r'"[\"1\"]"', [1]),
        (
            {"properties": {"n": {"type": "integer"}}, "anyOf": [{"required": ["n"]}]},
            '{"n": "1"}',
            {"n": 1},
        ),
        (
            {"anyOf": [{"type": "number"}, {"type": "string"}]},
            "1.000000000000000001",
            "1.000000000000000001",
        ),
        ({"anyOf": [{"type": "number"}, {"type": "string"}]}, "1.50", 1.5),
        ({}, '"2"', "2"),
    ],
)
async def test_values_are_converted_by_the_schema(about, text, value):
    ids = {"type": "array", "items": {"type": "integer"}}
    made = tool(
        lambda v: repr(v), name="f", parameters={"properties": {"v": about}, "$defs": {"ids": ids}}
    )
    reply = Response(Message(Role.ASSISTANT, (ToolCall.parse("c", "f", f'{{"v": {text}}}'),)))
    assert (await call_once(made, reply)).text == repr(value)


@pytest.mark.parametrize(
    ("function", "schema", "arguments", "complaint"),
    [
        (echo, SCHEMA, {}, "'city' is a required property"),
        (echo, SCHEMA, {"city": "a", "days": "2.5"}, "days: '2.5' is not of type 'integer'"),
        (echo, SCHEMA, {"city": "a", "days": True}, "days: True is not"),
        (echo, SCHEMA, {"city": "a", "day": 1}, "takes city, days, and not day"),
        (echo, {"properties": {"x": {"type": "number"}}}, {"x": "NaN"}, "is not of type"),
        (lambda city, days: 1, SCHEMA | {"required": []}, {}, "city: is required"),
        (lambda city=1: 1, {"type": "object"}, {"town": 1}, "takes city, and not town"),
        (functools.partial(echo, key="ours"), {"type": "object"}, {"key": "mine"}, "and not key"),
    ],
)
async def test_bad_arguments_never_reach_the_function(function, schema, arguments, complaint):
    result = await call_once(tool(function, name="f", parameters=schema), **arguments)
    assert result.text.startswith("Not run") and complaint in result.text


@pytest.mark.parametrize(
    ("function", "schema", "complaint"),
    [
        (echo, BaseModel, "model_json_schema"),
        (echo, {"properties": {"a": {"type": "str"}}}, "properties.a.type"),
        (echo, {"properties": {"a": {"type": str}}}, "only JSON values"),
        (echo, {"type": "array"}, "must describe an object"),
        (echo, SCHEMA["properties"], "must describe an object"),
        (lambda city: 1, SCHEMA, "'days'.*does not take it"),
        (lambda city, days, units: 1, SCHEMA, "'units'.*not in the schema"),
        (functools.partial(echo, days=1), SCHEMA, "'days'.*already bound"),
    ],
)
def test_a_schema_that_cannot_work_fails_at_definition(function, schema, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        tool(function, name="f", parameters=schema)


async def test_a_langchain_tool(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    from langchain_core.tools import StructuredTool

    class Stop(BaseModel):
        nights: int

    def plan(stops: list[Stop], extra: int = 1) -> int:
        """Count the nights."""
        return sum(stop.nights for stop in stops) + extra

    theirs = StructuredTool.from_function(plan)

    async def call(**arguments: Any):
        return await theirs.ainvoke(arguments)

    schema = theirs.tool_call_schema.model_json_schema()
    ours = tool(call, name=theirs.name, description=theirs.description, parameters=schema)
    assert (ours.name, ours.description) == ("plan", "Count the nights.")
    assert (await call_once(ours, stops='[{"nights": "2"}]')).text == "3"
    assert "Not run" in (await call_once(ours, stops=[{}])).text
