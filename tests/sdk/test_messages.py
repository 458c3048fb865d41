"""The converters, against OpenAI's own types."""

from collections.abc import Iterator

from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam
from pydantic import TypeAdapter

from synaptum.messages import from_openai, to_openai
from tests.test_messages import CHAT


def test_message_objects_and_their_dumps_are_read():
    for given in (CHAT[1], CHAT[4]):
        reply = ChatCompletionMessage.model_validate(given)
        forms = [
            reply,
            reply.model_dump(),
            reply.to_dict(),
            given | {"tool_calls": reply.tool_calls},
        ]
        assert to_openai(from_openai(forms)) == [given] * 4


def test_what_is_written_fits_the_request_types():
    adapter = TypeAdapter(ChatCompletionMessageParam)
    for message in to_openai(from_openai(CHAT)):
        checked = adapter.validate_python(message)
        # The SDK declares its lists as iterables, which are checked only as they are read.
        assert {k: list(v) if isinstance(v, Iterator) else v for k, v in checked.items()} == message
