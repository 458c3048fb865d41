from dataclasses import dataclass, field
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from synaptum.tools.defaults import defaults_of
from synaptum.tools.validation import Validator


@dataclass
class Card:
    kind: Literal["card"]
    retries: int = 1


@dataclass
class Wire:
    kind: Literal["wire"]
    urgent: bool = False


@dataclass
class Node:
    weight: int = 1
    below: list["Node"] = field(default_factory=list)


@dataclass
class Light:
    weight: int = 0


class Aliased(BaseModel):
    model_config = ConfigDict(validate_by_name=True)
    to_account: str = Field("main", alias="toAccount")


@pytest.mark.parametrize(
    ("kind", "value", "shown"),
    [
        (Card | Wire | None, {"kind": "wire"}, {"kind": "wire", "urgent": False}),
        (dict[str, Light], {"a": {}}, {"a": {"weight": 0}}),
        (tuple[Light, Node], [{}, {}], [{"weight": 0}, {"weight": 1}]),
        (
            Node,
            {"below": [{"below": [{}]}], "weight": 2},
            {"below": [{"below": [{"weight": 1}], "weight": 1}], "weight": 2},
        ),
        (Aliased, {}, {"toAccount": "main"}),
        (Aliased, {"to_account": "other"}, None),
        (Light | Node, {}, None),
        (Light, {"weight": 3}, None),
    ],
)
def test_what_was_left_out_is_filled_in_unless_that_would_be_a_guess(kind, value, shown):
    @dataclass
    class Arguments:
        x: kind

    assert defaults_of({"x": value}, Validator(Arguments).schema).get("x") == shown


WORDS = st.sampled_from(
    [
        "a",
        "type",
        "object",
        "properties",
        "default",
        "required",
        "const",
        "anyOf",
        "items",
        "prefixItems",
        "additionalProperties",
        "$ref",
        "#",
        "#/properties/a",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(JSON, JSON)
def test_a_servers_schema_of_any_shape_leaves_what_was_given_as_it_is(value, schema):
    def holds(whole, part):
        if isinstance(part, dict):
            return all(holds(whole[key], item) for key, item in part.items())
        if isinstance(part, list):
            return all(holds(*pair) for pair in zip(whole, part, strict=True))
        return whole == part

    given = {"a": value}
    assert holds(given | defaults_of(given, {"properties": {"a": schema}}), given)


def test_a_reference_to_itself_ends():
    schema = {"properties": {"a": {"$ref": "#/properties/a"}, "b": {"default": 1}}}
    assert defaults_of({"a": {}}, schema) == {"b": 1}
