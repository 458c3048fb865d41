"""Refused requests, and what their errors say and keep to themselves."""

import logging
import socket
import time
import traceback
from email.utils import formatdate

import pytest

from synaptum.providers import OpenAIChat
from synaptum.values.errors import ContextOverflow, ProviderError
from tests.providers.server import Answer, Server, body, stream
from tests.providers.wire import CTX, PROVIDERS, connect, delta, request, says, streamed
from tests.support import HANG

KEY = "plain-looking-0123"


def error(message, **fields):
    return {"error": {"message": message, **fields}}


async def raised_by(provider):
    with pytest.raises(ProviderError) as raised:
        await provider.complete(request(), CTX)
    return raised.value


@pytest.fixture
def refusal(server):
    async def refusal(*answer):
        server.will(body(*answer))
        raised = await raised_by(connect("chat", server))
        assert len(server.received) == 1
        return raised

    return refusal


RETRIES = {
    **{f"{status}": (error("x"), status, {}, True) for status in (408, 409, 429, 500, 503, 529)},
    **{f"{status}": (error("x"), status, {}, False) for status in (400, 401, 403, 422, 501)},
    "no quota": (error("x", code="insufficient_quota"), 429, {}, False),
    "spend cap": (error("You have reached your API usage limits."), 429, {}, False),
    "a quota per minute": (error("Quota exceeded; check your billing details."), 429, {}, True),
    "tokens per minute": (error("Reduce the length of the messages, or wait."), 429, {}, True),
    "told not to": (error("x"), 500, {"x-should-retry": "false"}, False),
    "told to": (error("x"), 400, {"x-should-retry": "true"}, True),
}


@pytest.mark.parametrize(("said", "status", "headers", "retryable"), RETRIES.values(), ids=RETRIES)
async def test_an_error_says_whether_to_try_again(refusal, said, status, headers, retryable):
    raised = await refusal(said, status, headers)
    assert (type(raised), raised.status, raised.retryable) == (ProviderError, status, retryable)


@pytest.mark.parametrize(
    "said",
    [
        error("the cause"),
        {"error": "the cause"},
        [error("the cause")],
        {"object": "error", "message": "the cause"},
        {"detail": [{"msg": "the cause"}]},
        error("Provider returned error", metadata={"raw": "the cause"}),
        b"<html>the cause</html>",
    ],
)
async def test_the_servers_words_are_found_in_any_envelope(refusal, said):
    assert "the cause" in str(await refusal(said, 502))


@pytest.mark.parametrize("header", ["x-request-id", "request-id"])
async def test_the_request_id_is_kept(server, header):
    server.will(
        body(error("x", code="c"), 500, {header: "req_1"}), says("chat", **{header: "req_2"})
    )
    raised = await raised_by(connect("chat", server))
    assert (raised.code, raised.request_id) == ("c", "req_1")
    assert "req_1" in str(raised)
    assert (await connect("chat", server).complete(request(), CTX)).request_id == "req_2"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
async def test_the_wait_is_read(refusal, headers, seconds):
    assert (await refusal(error("x"), 429, headers)).retry_after == seconds


async def test_a_date_to_wait_for_becomes_seconds(refusal):
    headers = {"retry-after": formatdate(time.time() + 6000, usegmt=True)}
    assert 6000 - HANG < (await refusal(error("x"), 503, headers)).retry_after <= 6000


@pytest.mark.parametrize(
    ("said", "status"),
    [
        (error("x", code="context_length_exceeded"), 400),
        (error("x", type="exceed_context_size_error"), 500),
        (error("x", type="exceed_context_size_error"), 200),
        (error("prompt is too long: 9 tokens > 8 maximum", type="invalid_request_error"), 400),
        (error("This model's maximum context length is 8 tokens."), 400),
        (error("Input length (9) exceeds the maximum allowed input length of 8"), 400),
        (error("The input token count (9) exceeds the maximum number of tokens allowed"), 400),
        (error("The prompt (9) is longer than the maximum model length of 8."), 400),
        (b"Request Entity Too Large", 413),
    ],
)
async def test_overflow_is_one_error_whoever_words_it(refusal, said, status):
    raised = await refusal(said, status)
    assert (type(raised), raised.retryable) == (ContextOverflow, False)


async def test_a_base_url_without_v1_is_pointed_out(server):
    server.will(body(b"Not Found", 404))
    assert "lacks /v1" in str(await raised_by(OpenAIChat("m", base_url=server.root)))


async def test_a_missing_key_or_model_is_pointed_out(server):
    server.will(body(error("x"), 401), body(error("model is required"), 400))
    provider = connect("chat", server, model=None)
    assert "No API key was sent" in str(await raised_by(provider))
    assert "SYNAPTUM_MODEL" in str(await raised_by(provider))


async def test_a_refused_connection_says_what_to_check():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1"
        raised = await raised_by(OpenAIChat("m", base_url=f"{url}?token-of-a-kind={KEY}"))
    assert f"Could not connect to {url}/chat/completions (" in str(raised)
    assert "server is running" in str(raised)
    assert raised.retryable


async def test_a_silent_server_times_out(server):
    server.will(stream(delta(content="Hel"), then="stall"))
    with pytest.raises(ProviderError, match=r"silent for 0.05 s.*read_timeout") as raised:
        await streamed(connect("chat", server, read_timeout=0.05))
    assert raised.value.retryable


async def test_https_to_a_plain_server_is_final(server):
    server.RequestHandlerClass = lambda client, *_: client.sendall(b"HTTP/1.1 400 Bad\r\n\r\n")
    raised = await raised_by(OpenAIChat("m", base_url=server.url.replace("http", "https")))
    assert "speaks https" in str(raised)
    assert not raised.retryable


@pytest.mark.parametrize("protocol", PROVIDERS)
async def test_a_redirect_is_not_followed(server, protocol):
    with Server() as elsewhere:
        server.will(Answer([], 307, {"location": elsewhere.url}))
        raised = await raised_by(connect(protocol, server, api_key=KEY))
    assert elsewhere.url in str(raised)
    assert (elsewhere.connections, raised.retryable) == (0, False)


@pytest.mark.parametrize("protocol", PROVIDERS)
@pytest.mark.parametrize(
    "answer",
    [
        body(error(f"{KEY} is wrong", code=KEY), 401, {"x-request-id": KEY}),
        body(error("x" * 965 + KEY), 401),
        body(f"You sent {KEY}".encode()),
        body({"echo": KEY}),
        stream(error(f"{KEY} is wrong")),
    ],
    ids=["refusal", "at the cut", "not JSON", "not a reply", "in a stream"],
)
async def test_the_key_is_in_no_error_log_or_repr(server, protocol, answer, caplog):
    caplog.set_level(logging.DEBUG, "synaptum")
    server.will(answer)
    provider = connect(protocol, server, api_key=KEY)
    raised = await raised_by(provider)
    assert server.received[0].headers["authorization"] == f"Bearer {KEY}"
    seen = [*traceback.format_exception(raised), repr(vars(raised)), repr(provider), caplog.text]
    assert KEY[:5] not in "".join(seen)
