"""The Responses provider."""

from __future__ import annotations

from synaptum.providers.base import KeyedProvider
from synaptum.providers.bodies import encode_body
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

    _vendor_url = "https://api.openai.com/v1"
    _vendor_key = "OPENAI_API_KEY"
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
            "include": [] if self._is_vendor else ["reasoning.encrypted_content"],
            "instructions": request.system or None,
            "tools": transcript.tools,
            "max_output_tokens": request.sampling.max_tokens,
        }
        if request.output and (self._is_vendor or not request.tools):
            fields["text"] = {"format": {"type": "json_schema", **openai_format(request.output)}}
        return encode_body(fields, request.sampling, "input", transcript.items)

    def _reply(self, request: Request, transcript: ResponsesTranscript) -> ResponsesReply:
        return ResponsesReply(transcript.origin(), request.sampling.max_tokens)
