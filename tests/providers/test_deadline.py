"""A server that is never silent, and never finishes either."""

import asyncio
import socket
import threading
import time
from contextlib import suppress

import pytest

from synaptum.providers import OpenAIChat
from synaptum.values.errors import ConfigurationError, ProviderError
from tests.providers.server import Answer, sse
from tests.providers.wire import CTX, DONE, PROVIDERS, connect, delta, finish, request, streamed
from tests.support import HANG

TRICKLES = {
    "blanks": (b"", b" "),
    "body": (b'{"text": "', b"x"),
    "comments": (b"", b": alive\n\n"),
}


def trickle(start, drop, status=200):
    def chunks():
        yield start
        while True:
            yield drop
            time.sleep(0.005)

    return Answer(chunks(), status)


async def failure_of(call):
    with pytest.raises(ProviderError) as raised:
        await asyncio.wait_for(call, HANG)
    return raised.value


@pytest.mark.parametrize("protocol", PROVIDERS)
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("kind", TRICKLES)
async def test_a_trickling_reply_is_given_up_and_may_be_retried(server, protocol, streams, kind):
    server.will(trickle(*TRICKLES[kind]))
    provider = connect(protocol, server, total_timeout=0.05)
    error = await failure_of(streamed(provider) if streams else provider.complete(request(), CTX))
    assert "had not finished after 0.05 s" in str(error) and "total_timeout" in str(error)
    assert (error.code, error.retryable) == ("timeout", True)


async def test_a_trickling_refusal_is_given_up(server):
    server.will(trickle(b"", b"x", 503))
    assert (await failure_of(streamed(connect("chat", server, total_timeout=0.2)))).retryable


async def test_trickling_headers_are_given_up():
    def serve():
        with suppress(OSError), listener.accept()[0] as client:
            client.sendall(b"HTTP/1.1 200 OK\r\nx-slow: ")
            while True:
                client.sendall(b"x")
                time.sleep(0.005)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        error = await failure_of(streamed(OpenAIChat(base_url=url, total_timeout=0.05)))
    assert error.code == "timeout"


@pytest.mark.parametrize("route", ["/oauth2/token", "/v1/chat/completions"])
async def test_a_trickling_gateway_is_given_up(gateway, route):
    usual = gateway.answer
    gateway.answer = lambda sent: trickle(b"", b" ") if sent.path == route else usual(sent)
    assert (await failure_of(streamed(gateway.provider(total_timeout=0.2)))).code == "timeout"


async def test_the_time_that_the_reader_takes_does_not_count(server, monkeypatch):
    read_on = threading.Event()

    def chunks():
        yield sse(delta(content="Hel"))
        read_on.wait(HANG)
        yield sse(delta(content="lo"), finish("stop"), DONE)

    server.will(Answer(chunks()))
    items = connect("chat", server, total_timeout=2 * HANG).stream(request(), CTX)
    await anext(items)
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(loop, "time", lambda: time.monotonic() + 10 * HANG)
    loop.call_later(0.01, read_on.set)
    assert [item async for item in items][-1].message.text == "Hello"


def test_the_deadline_is_checked_and_never_cuts_a_longer_read_timeout(server):
    with pytest.raises(ConfigurationError, match="total_timeout is 0"):
        connect("chat", server, total_timeout=0)
    assert connect("chat", server)._endpoint.total_timeout == 3600
    assert connect("chat", server, read_timeout=7200)._endpoint.total_timeout == 7200
