"""The Anthropic provider."""

from __future__ import annotations

from urllib.parse import SplitResult

import msgspec

from synaptum.providers.anthropic.reply import AnthropicReply
from synaptum.providers.anthropic.transcript import (
    CACHE_MARK,
    AnthropicTranscript,
    with_cache_mark,
)
from synaptum.providers.base import KeyedProvider
from synaptum.providers.bodies import encode_body
from synaptum.providers.loose import Json, count, mapping
from synaptum.providers.schemas import is_strict
from synaptum.values.requests import Request, Sampling

# The version that compatible servers imitate. The next one refuses `temperature` and `top_p`.
_VERSION = "2023-06-01"
_DEFAULT_MAX_TOKENS = 8192


class Anthropic(KeyedProvider[AnthropicTranscript]):
    """Anthropic's Messages API, with the prompt cache turned on.

    The protocol demands a limit on output, so without `Sampling.max_tokens` it is 8,192 tokens,
    plus any thinking budget.

    Example:
        ```python
        Anthropic("claude-sonnet-5-5")
        ```
    """

    _vendor_url = "https://api.anthropic.com/v1"
    _vendor_key = "ANTHROPIC_API_KEY"
    _route = "/v1/messages"
    _transcript = AnthropicTranscript

    def _url(self, base: SplitResult) -> SplitResult:
        # Anthropic's own base URL is written without /v1, and OpenAI's with it.
        return super()._url(base._replace(path=base.path.removesuffix("/v1")))

    def _headers(self) -> dict[str, str]:
        # Compatible servers look for the key in one header or the other.
        headers = {} if self._is_vendor else super()._headers()
        if self._key:
            headers["x-api-key"] = self._key
        return headers | {"anthropic-version": _VERSION}

    def _body(self, request: Request, transcript: AnthropicTranscript, stream: bool) -> bytes:
        # A fifth mark is refused, so whoever places one of their own places them all.
        marks = "'cache_control':" not in repr(request.sampling.extra)
        fields: Json = {
            "model": request.model,
            "stream": stream,
            "max_tokens": request.sampling.max_tokens or _default_max_tokens(request.sampling),
            "stop_sequences": request.sampling.stop,
            **_instructions_and_tools(request, transcript, marks),
        }
        output = request.output
        if output and (self._is_vendor or not request.tools) and is_strict(output.schema):
            fields["output_config"] = {"format": {"type": "json_schema", "schema": output.schema}}
        items = transcript.marked_items() if marks else transcript.items
        return encode_body(fields, request.sampling, "messages", items)

    def _reply(self, request: Request, transcript: AnthropicTranscript) -> AnthropicReply:
        return AnthropicReply(transcript.origin())


def _instructions_and_tools(request: Request, transcript: AnthropicTranscript, marks: bool) -> Json:
    """The cache reads the tools first, so one mark on whichever comes last covers both."""
    tools = transcript.tools
    if request.system and request.system.strip():
        block = {"type": "text", "text": request.system, **(CACHE_MARK if marks else {})}
        return {"tools": tools, "system": [block]}
    if tools and marks:
        tools = [*tools[:-1], msgspec.Raw(with_cache_mark(bytes(tools[-1])))]
    return {"tools": tools}


def _default_max_tokens(sampling: Sampling) -> int:
    budget = mapping(mapping(sampling.extra).get("thinking")).get("budget_tokens")
    return _DEFAULT_MAX_TOKENS + (count(budget) or 0)
