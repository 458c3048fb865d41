"""Thinking that a model writes at the start of its text."""

import pytest

from synaptum import Reasoning, ReasoningDelta, TextDelta
from tests.providers.server import body, stream
from tests.providers.wire import (
    CTX,
    DONE,
    PROVIDERS,
    completion,
    connect,
    delta,
    finish,
    journaled,
    request,
    results_for,
    says,
    sent,
    streamed,
    user,
)

APART = [
    ("<think>\nCapital?\n</think>\n\nLima.", "\nCapital?\n", "Lima."),
    ("\n <think>a < b</think>Lima.", "a < b", "Lima."),
    ("<think>\n\n</think>\n\nLima.", "", "Lima."),
    ("<thought>Hm.</thought>Lima.", "Hm.", "Lima."),
    ("[THINK]Hm.[/THINK]Lima.", "Hm.", "Lima."),
    ("<think>Hm.</think>Write <think>x</think>.", "Hm.", "Write <think>x</think>."),
]
UNTOUCHED = [
    "Qwen writes <think>this</think> first.",
    "<think> and </think> are its tags.",
    "`<think>` opens it.",
    "<thinker>Rodin</thinker>",
    "<think>",
    "  <b>Lima</b>",
    "<",
]
CASES = [*APART, *((text, "", text) for text in UNTOUCHED)]


def parts_of(response):
    thoughts = [part.text for part in response.message.content if isinstance(part, Reasoning)]
    return "".join(thoughts), response.message.text


def joined(deltas, kind):
    return "".join(each.text for each in deltas if isinstance(each, kind))


@pytest.mark.parametrize("protocol", PROVIDERS)
async def test_in_a_whole_reply(server, protocol):
    provider = connect(protocol, server)
    for text, *expected in CASES:
        server.will(says(protocol, text))
        response = await provider.complete(request(), CTX)
        assert list(parts_of(journaled(response))) == expected


@pytest.mark.parametrize(("text", "thought", "answer"), CASES)
async def test_in_a_stream_however_it_is_cut(server, text, thought, answer):
    provider = connect("chat", server)
    for size in (1, 2, 3, 7, 99):
        pieces = [delta(content=text[at : at + size]) for at in range(0, len(text), size)]
        server.will(stream(*pieces, finish("stop"), DONE))
        deltas, response = await streamed(provider)
        assert parts_of(response) == (thought, answer)
        assert joined(deltas, TextDelta) == answer
        assert joined(deltas, ReasoningDelta).strip() == thought.strip()


@pytest.mark.parametrize(
    ("reason", "expected"), [("length", ("Hm, </th", "")), ("stop", ("", "<think>Hm, </th"))]
)
async def test_a_tag_that_never_closes_is_thinking_only_if_it_was_cut(server, reason, expected):
    server.will(stream(delta(content="<think>Hm, </th"), finish(reason), DONE))
    deltas, response = await streamed(connect("chat", server))
    assert (parts_of(response), joined(deltas, TextDelta)) == (expected, expected[1])


async def test_it_goes_back_with_its_call_and_only_to_its_author(server):
    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
    server.will(body(completion(content="<think>Hm.</think>", tool_calls=[call])))
    reply = (await connect("chat", server).complete(request(), CTX)).message
    again = request(user("Hi"), journaled(reply), results_for(reply))
    for model, expected in [("m", "<think>Hm.</think>"), ("other", None)]:
        assert (await sent("chat", server, again, model))["messages"][1]["content"] == expected
