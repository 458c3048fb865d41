import pytest
from hypothesis import given
from hypothesis import strategies as st

from synaptum import Image, Request, Sampling, Text, ToolDefinition, ToolResult, cap_tool_output
from synaptum.context import describe_prefix_change, prefix_fingerprint


@given(st.integers(0, 600), st.integers(1, 400))
def test_a_capped_result_has_exactly_the_size_asked_for(size, cap):
    whole = ToolResult.of("c", "é" * size)
    capped = cap_tool_output(whole, cap)
    assert len(capped.text) == min(size, cap)
    assert (capped is whole) == (size <= cap)


def test_both_ends_the_media_and_the_error_flag_stay():
    picture = Image(b"png", "image/png")
    whole = ToolResult("c", (Text("HEAD" + "a" * 9996), picture, Text("b" * 9996 + "TAIL")), True)
    capped = cap_tool_output(whole)
    assert capped.text.startswith("HEADa") and capped.text.endswith("bTAIL")
    assert "\n[… trimmed by 4,000 of 20,000 characters." in capped.text
    assert picture in capped.content and capped.is_error


def test_the_notice_in_spanish(monkeypatch):
    monkeypatch.setenv("SYNAPTUM_LANG", "es")
    assert "4.000 de 20.000 caracteres" in cap_tool_output(ToolResult.of("c", "x" * 20_000)).text


A, B = ToolDefinition("a", "", {"x": 1, "y": 2}), ToolDefinition("b", "", {})
BEFORE = {"model": "m", "system": "s", "tools": (A, B)}


@pytest.mark.parametrize(
    ("change", "described"),
    [
        ({}, None),
        ({"tools": [A, B]}, None),
        ({"model": "n", "system": "t"}, "model: m → n; system instructions: changed"),
        ({"tools": (A,)}, "tools: removed b"),
        ({"tools": (B, A)}, "tools: reordered"),
        ({"tools": (ToolDefinition("a", "", {"y": 2, "x": 1}), B)}, "tools: changed a"),
        ({"sampling": Sampling(temperature=0)}, "sampling: changed"),
    ],
)
def test_the_fingerprint_changes_exactly_when_there_is_a_change_to_name(change, described):
    before, after = Request(**BEFORE), Request(**BEFORE | change)
    assert describe_prefix_change(before, after) == described
    assert (prefix_fingerprint(before) == prefix_fingerprint(after)) == (described is None)
