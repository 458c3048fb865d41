"""The Responses provider."""

from __future__ import annotations

from synaptum.providers.base import KeyedProvider
from synaptum.providers.bodies import encode_body, tool_choice
from synaptum.providers.loose import Json
from synaptum.providers.responses.reply import ResponsesReply
from synaptum.providers.responses.transcript import ResponsesTranscript
from synaptum.providers.schemas import openai_format
from synaptum.values.errors import ConfigurationError
from synaptum.values.requests import Request


class OpenAIResponses(KeyedProvider[ResponsesTranscript]):
    """OpenAI's Responses API, on which a reasoning model keeps its reasoning between tool calls.

    Nothing is stored at OpenAI: the reasoning comes back encrypted, and the journal keeps it.

    Example:
        ```python
        OpenAIResponses("gpt-5")
        ```
    """

    _maker = "openai"
    _route = "/responses"
    _transcript = ResponsesTranscript

    def _body(self, request: Request, transcript: ResponsesTranscript, stream: bool) -> bytes:
        if request.sampling.stop:
            raise ConfigurationError(
                "The Responses API has no stop texts. Remove Sampling.stop, or use OpenAIChat."
            )
        fields: Json = {
            "model": request.model,
            "stream": stream,
            "store": False,
            # OpenAI sends it unasked, and has refused the asking for models that do not reason.
            "include": [] if self._vendor.prefix == "openai" else ["reasoning.encrypted_content"],
            "instructions": request.system or None,
            "tools": transcript.tools,
            "tool_choice": tool_choice(
                request, {}, lambda name: {"type": "function", "name": name}
            ),
            "max_output_tokens": request.sampling.max_tokens,
        }
        if schema := openai_format(request, self._vendor):
            fields["text"] = {"format": {"type": "json_schema", **schema}}
        return encode_body(fields, request.sampling, "input", transcript.items)

    def _reply(self, request: Request, transcript: ResponsesTranscript) -> ResponsesReply:
        return ResponsesReply(transcript.origin(), request.sampling.max_tokens)
