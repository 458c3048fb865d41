"""The Chat Completions provider."""

from __future__ import annotations

from synaptum.providers.base import KeyedProvider
from synaptum.providers.bodies import encode_body, tool_choice
from synaptum.providers.chat.reply import ChatReply
from synaptum.providers.chat.transcript import ChatTranscript
from synaptum.providers.loose import Json
from synaptum.providers.schemas import openai_format
from synaptum.values.requests import Request
from synaptum.values.vendors import Vendor


class OpenAIChat(KeyedProvider[ChatTranscript]):
    """OpenAI's Chat Completions, which llama.cpp, vLLM, Ollama and most hosts also speak.

    Example:
        ```python
        OpenAIChat("qwen3", base_url="http://127.0.0.1:11434/v1")
        ```
    """

    _maker = "openai"
    _route = "/chat/completions"
    _transcript = ChatTranscript

    def _body(self, request: Request, transcript: ChatTranscript, stream: bool) -> bytes:
        fields = chat_fields(request, transcript, stream, self._vendor)
        if stream and self._vendor.takes_stream_options:
            fields["stream_options"] = {"include_usage": True}
        return encode_body(fields, request.sampling, "messages", transcript.items)

    def _reply(self, request: Request, transcript: ChatTranscript) -> ChatReply:
        return ChatReply(transcript.origin())


def chat_fields(request: Request, transcript: ChatTranscript, stream: bool, vendor: Vendor) -> Json:
    """The fields that every Chat server knows."""
    fields: Json = {
        "model": request.model,
        "stream": stream,
        "tools": transcript.tools,
        "tool_choice": tool_choice(
            request, {}, lambda name: {"type": "function", "function": {"name": name}}
        ),
        # OpenAI's reasoning models refuse the old name, and Ollama ignores the new one.
        vendor.max_tokens_field: request.sampling.max_tokens,
        "stop": request.sampling.stop,
    }
    if schema := openai_format(request, vendor):
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields
