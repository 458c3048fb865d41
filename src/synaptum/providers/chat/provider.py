"""The Chat Completions provider."""

from __future__ import annotations

from synaptum.providers.base import KeyedProvider
from synaptum.providers.bodies import encode_body
from synaptum.providers.chat.reply import ChatReply
from synaptum.providers.chat.transcript import ChatTranscript
from synaptum.providers.loose import Json
from synaptum.providers.schemas import openai_format
from synaptum.values.requests import Request

_AZURE = (".openai.azure.com", ".cognitiveservices.azure.com")


class OpenAIChat(KeyedProvider[ChatTranscript]):
    """OpenAI's Chat Completions, which llama.cpp, vLLM, Ollama and most hosts also speak.

    Example:
        ```python
        OpenAIChat("qwen3", base_url="http://127.0.0.1:11434/v1")
        ```
    """

    _vendor_url = "https://api.openai.com/v1"
    _vendor_key = "OPENAI_API_KEY"
    _route = "/chat/completions"
    _transcript = ChatTranscript

    def _body(self, request: Request, transcript: ChatTranscript, stream: bool) -> bytes:
        host = self._endpoint.origin.host
        is_openai = self._is_vendor or host.endswith(_AZURE)
        # Elsewhere a format is a grammar, which leaves no room for a call. DeepSeek has no schemas.
        typed = is_openai or not (request.tools or host == "api.deepseek.com")
        fields = chat_fields(request, transcript, stream, typed)
        if is_openai:
            # OpenAI's reasoning models refuse the old name, and Ollama ignores the new one.
            fields["max_completion_tokens"] = fields.pop("max_tokens")
        if stream:
            fields["stream_options"] = {"include_usage": True}
        return encode_body(fields, request.sampling, "messages", transcript.items)

    def _reply(self, request: Request, transcript: ChatTranscript) -> ChatReply:
        return ChatReply(transcript.origin())


def chat_fields(request: Request, transcript: ChatTranscript, stream: bool, typed: bool) -> Json:
    """The fields that every Chat server knows. `typed` lets it enforce the answer's schema."""
    fields: Json = {
        "model": request.model,
        "stream": stream,
        "tools": transcript.tools,
        "max_tokens": request.sampling.max_tokens,
        "stop": request.sampling.stop,
    }
    if request.output and typed:
        schema = openai_format(request.output)
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields
