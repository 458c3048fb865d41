"""Our request bodies fit the types that the vendors publish, with no field that those lack."""

from collections.abc import Iterator
from functools import cache

import pytest
from anthropic.types import message_create_params as anthropic
from axonium.models.requests import ChatCompletionRequest
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from pydantic import TypeAdapter, ValidationError

from synaptum import Document, Image, Sampling, Text, ToolCall, ToolResult
from synaptum.values.requests import OutputFormat
from tests.providers.server import body
from tests.providers.wire import (
    CLOSED_SCHEMA,
    CTX,
    PROVIDERS,
    TOOL,
    assistant,
    completion,
    connect,
    request,
    results,
    results_for,
    says,
    streamed,
    thinks_and_calls,
    user,
)

TYPES = {
    "chat": (chat.CompletionCreateParamsNonStreaming, chat.CompletionCreateParamsStreaming),
    "responses": (
        responses.ResponseCreateParamsNonStreaming,
        responses.ResponseCreateParamsStreaming,
    ),
    "anthropic": (
        anthropic.MessageCreateParamsNonStreaming,
        anthropic.MessageCreateParamsStreaming,
    ),
}
PNG, PDF = Image(b"\x89PNG", "image/png"), Document(b"%PDF", name="invoice.pdf")


def requests(*files):
    call = assistant("Looking.", ToolCall("000002-tool", "f", {"x": 1}), ToolCall("b", "f"))
    outcome = results(
        ToolResult("000002-tool", (Text("Here"), *files)), ToolResult.of("b", "", is_error=True)
    )
    history = user("Hi", *files), assistant(), user("Well?"), call, outcome, user("Go on")
    return {
        "plain": request(),
        "history": request(*history, system="S", tools=[TOOL], sampling=Sampling(max_tokens=9)),
        "tools without instructions": request(tools=[TOOL]),
        **{
            f"tool choice {choice}": request(tools=[TOOL], sampling=Sampling(tool_choice=choice))
            for choice in ("auto", "none", "required", "f")
        },
        "typed": request(output=OutputFormat("answer", CLOSED_SCHEMA)),
    }


@cache
def adapter(protocol, stream):
    return TypeAdapter(TYPES[protocol][stream])


def validated(protocol, sent):
    """What is left of a body after validation, which drops the fields that it does not know."""
    return consumed(adapter(protocol, sent["stream"]).validate_python(sent))


def consumed(value):
    # An Iterable field is validated only as it is read.
    if isinstance(value, dict):
        return {key: consumed(item) for key, item in value.items()}
    return [consumed(item) for item in value] if isinstance(value, list | Iterator) else value


async def ask(provider, asked, stream):
    await (streamed(provider, asked) if stream else provider.complete(asked, CTX))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("case", requests())
@pytest.mark.parametrize("protocol", PROVIDERS)
async def test_a_body_fits_the_vendors_type(server, protocol, case, stream):
    server.will(says(protocol))
    await ask(connect(protocol, server), requests(PNG, PDF)[case], stream)
    sent = server.received[0].json
    assert validated(protocol, sent) == sent


@pytest.mark.parametrize("protocol", PROVIDERS)
async def test_a_reply_that_goes_back_fits_the_vendors_type(server, protocol):
    # Chat's reasoning fields are other servers' additions, which OpenAI neither sends nor types.
    call = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    first = (
        body(completion(tool_calls=[call])) if protocol == "chat" else thinks_and_calls(protocol)
    )
    server.will(first, says(protocol))
    provider = connect(protocol, server)
    reply = (await provider.complete(request(), CTX)).message
    await provider.complete(request(user("Hi"), reply, results_for(reply)), CTX)
    sent = server.received[1].json
    assert validated(protocol, sent) == sent


@pytest.mark.parametrize("protocol", PROVIDERS)
async def test_the_check_notices_a_wrong_message(server, protocol):
    server.will(says(protocol))
    await connect(protocol, server).complete(request(), CTX)
    sent = server.received[0].json
    (first,) = sent.get("messages") or sent["input"]
    first["made_up"] = 1
    assert validated(protocol, sent) != sent
    first["content"] = 7
    with pytest.raises(ValidationError):
        validated(protocol, sent)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("case", requests())
async def test_a_body_fits_axoniums_type(gateway, case, stream):
    gateway.will(says("chat"))
    await ask(gateway.provider(), requests(PNG)[case], stream)
    sent = gateway.calls[0].json
    assert sent.keys() <= ChatCompletionRequest.model_fields.keys()
    assert ChatCompletionRequest.model_validate(sent).model_dump(exclude_unset=True) == sent
