"""OpenAI-style dictionaries, in and out."""

import json
from base64 import b64encode

import pytest

from synaptum import (
    Agent,
    ConfigurationError,
    Document,
    Image,
    Message,
    Reasoning,
    Role,
    Session,
    Text,
    ToolCall,
    ToolResult,
)
from synaptum.messages import from_openai, to_openai
from tests.support import Spy

DATA = bytes(range(256))
BASE64 = b64encode(DATA).decode()


def call(id, arguments='{"order":7}'):
    return {"id": id, "type": "function", "function": {"name": "look", "arguments": arguments}}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


PDF = {"filename": "año.pdf", "file_data": f"data:application/pdf;base64,{BASE64}"}
CHAT = [
    user(
        {"type": "text", "text": "¿Y esto?"},
        image(f"data:image/png;base64,{BASE64}"),
        {"type": "file", "file": PDF},
        {"type": "input_audio", "input_audio": {"data": BASE64, "format": "wav"}},
    ),
    {"role": "assistant", "content": None, "tool_calls": [call("a"), call("b", '{"ord')]},
    {"role": "tool", "tool_call_id": "a", "content": "Shipped."},
    {"role": "tool", "tool_call_id": "b", "content": ""},
    {"role": "assistant", "content": "It has shipped."},
]


async def test_a_conversation_reaches_the_model_and_comes_back_the_same():
    session = Session("r", Spy("Welcome."))
    await Agent("a").run("Thanks.", session=session, history=from_openai(CHAT))
    first, asked, results, *_ = session.gateway.requests[0].messages
    assert first.content[1:3] == (Image(DATA, "image/png"), Document(DATA, name="año.pdf"))
    assert asked.calls == (ToolCall("a", "look", {"order": 7}), ToolCall("b", "look", {}, '{"ord'))
    assert [result.text for result in results.results] == ["Shipped.", ""]
    back = to_openai((await session.checkpointer.load("r")).messages)
    new = [{"role": "user", "content": "Thanks."}, {"role": "assistant", "content": "Welcome."}]
    assert json.loads(json.dumps(back)) == CHAT + new


NULLS = dict.fromkeys(["content", "refusal", "annotations", "audio", "function_call", "tool_calls"])


@pytest.mark.parametrize(
    ("fields", "content"),
    [
        ({}, ()),
        ({"content": "Hi.", "tool_calls": []}, (Text("Hi."),)),
        ({"refusal": "No."}, (Text("No."),)),
        ({"content": [{"type": "refusal", "refusal": "No."}]}, (Text("No."),)),
        ({"content": "Hi.", "reasoning_content": "Hm."}, (Reasoning("Hm."), Text("Hi."))),
        ({"content": "", "tool_calls": [call("a", "")]}, (ToolCall("a", "look"),)),
        ({"tool_calls": [call("a", {"n": 1})]}, (ToolCall("a", "look", {"n": 1}),)),
    ],
)
def test_a_reply_as_sdks_dump_it(fields, content):
    assert from_openai([{"role": "assistant"} | NULLS | fields]) == [
        Message(Role.ASSISTANT, content)
    ]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"role": "system", "content": "Be brief."}, "Agent(instructions=...)"),
        ({"role": "developer", "content": "Be brief."}, "Agent(instructions=...)"),
        ({"role": "human", "content": "Hi."}, "Use user, assistant or tool"),
        ({"role": "function", "content": "7"}, "old function calling"),
        ({"role": "assistant", "audio": {"id": "a"}}, "transcript"),
        ({"role": "tool", "content": "7"}, "tool_call_id"),
        ({"role": "user", "content": 7}, "got `int` - at `content`"),
        ({"role": "assistant", "tool_calls": [{"id": "a"}]}, "`function` - at `tool_calls[0]`"),
        ({"content": "Hi."}, "`role`"),
        ("Hi.", "got `str`"),
        (user({"type": "video"}), "'video' - at `content[0].type`"),
        (user(image("https://example.com/a.png")), "nothing is downloaded"),
        (user(image("data:image/png;base64,a*b")), "not valid Base64"),
        (user({"type": "file", "file": {"file_id": "file-1"}}), "file_data"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_position(wrong, cause):
    with pytest.raises(ConfigurationError, match=r"^messages\[5\] ") as refused:
        from_openai([*CHAT, wrong])
    assert cause in str(refused.value)


def test_an_unpaired_call_is_refused_at_the_position_of_its_dictionary():
    history = from_openai([*CHAT, CHAT[1]])
    with pytest.raises(ConfigurationError, match=r"history\[5\] has a call to look"):
        Agent("a").run_sync("Go.", session=Session("r", Spy()), history=history)


def test_the_wrong_kind_of_argument_is_named():
    with pytest.raises(ConfigurationError, match="messages is a dict"):
        from_openai(CHAT[0])
    with pytest.raises(ConfigurationError, match=r"messages\[0\]"):
        to_openai(CHAT)


def test_errors_say_so_and_files_come_after_all_the_results():
    results = ToolResult("a", (Image(DATA, "image/png"),)), ToolResult.of("b", "No.", is_error=True)
    first, second, files = to_openai([Message(Role.TOOL, (each,)) for each in results])
    assert (first["tool_call_id"], second["content"]) == ("a", "Error: No.")
    assert (files["role"], files["content"][1]) == ("user", CHAT[0]["content"][1])
