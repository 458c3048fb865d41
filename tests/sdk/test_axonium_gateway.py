"""Axonium's SDK takes our test gateway for the real one, so tests against it mean something."""

import axonium
import pytest

from tests.providers.axonium_gateway import CLIENT_ID, SECRET, problem
from tests.providers.server import stream
from tests.providers.test_axonium import ERRORS
from tests.providers.wire import DONE, delta, says

HI = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def sdk(gateway, secret=SECRET):
    return axonium.Axonium(
        gateway_base_url=gateway.root,
        client_id=CLIENT_ID,
        client_secret=secret,
        retry=axonium.RetryPolicy(max_attempts=1),
    )


@pytest.fixture
def chat(gateway):
    with sdk(gateway) as client:
        yield client.chat.completions


def test_it_gets_a_token_and_renews_it(gateway, chat):
    gateway.will(says("chat", "one"), says("chat", "two"))
    assert chat.create(**HI).choices[0].message.content == "one"
    gateway.valid_tokens.clear()
    assert chat.create(**HI).choices[0].message.content == "two"
    assert gateway.issued == 2


def test_it_sees_a_wrong_secret(gateway):
    with sdk(gateway, "wrong") as client, pytest.raises(axonium.InvalidClientError):
        client.chat.completions.create(**HI)


def test_it_sees_a_replay_and_a_reused_key(gateway, chat):
    gateway.will(says("chat"))
    replays = [chat.create(**HI, idempotency_key="k").meta.idempotent_replay for _ in range(2)]
    assert (replays, gateway.billed) == ([False, True], 1)
    with pytest.raises(axonium.IdempotencyKeyReuseError):
        chat.create(**HI, max_tokens=5, idempotency_key="k")


def test_it_counts_a_stream_as_we_do(gateway, chat):
    timings = {"choices": [], "timings": {"prompt_n": 20, "cache_n": 80, "predicted_n": 5}}
    gateway.will(stream(delta(content="a"), timings, DONE))
    with chat.stream(**HI) as chunks:
        list(chunks)
    usage = chunks.usage()
    assert (usage.prompt_tokens, usage.completion_tokens, usage.cache_read_tokens) == (100, 5, 80)


@pytest.mark.parametrize(("kind", "status", "retryable"), ERRORS)
def test_it_judges_each_error_as_we_do(gateway, chat, kind, status, retryable):
    gateway.will(problem(kind, status))
    with pytest.raises(axonium.APIError) as raised:
        chat.create(**HI)
    assert (type(raised.value).type_suffix, raised.value.retryable) == (kind, retryable)
