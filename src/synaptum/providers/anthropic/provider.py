"""The Anthropic provider."""

from __future__ import annotations

import re
from urllib.parse import SplitResult

import msgspec

from synaptum.providers.anthropic.reply import AnthropicReply
from synaptum.providers.anthropic.transcript import (
    CACHE_MARK,
    AnthropicTranscript,
    with_cache_mark,
)
from synaptum.providers.base import KeyedProvider
from synaptum.providers.bodies import encode_body, tool_choice
from synaptum.providers.loose import Json, count, mapping
from synaptum.providers.schemas import answer_schema, is_strict
from synaptum.values.requests import Request

# The version that compatible servers imitate. The next one refuses `temperature` and `top_p`.
_VERSION = "2023-06-01"
_DEFAULT_MAX_TOKENS = 8192
_THINKING_MAX_TOKENS = 32_000
_THINKS_UNASKED = re.compile(r"claude-(?:mythos|[a-z]+-(?:[5-9]|\d\d)\b)")
_CHOICES = {"auto": {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}


class Anthropic(KeyedProvider[AnthropicTranscript]):
    """Anthropic's Messages API, with the prompt cache turned on.

    The protocol demands a limit on output, so without `Sampling.max_tokens` it is 8,192 tokens,
    plus any thinking budget, or 32,000 for a model that decides for itself how much to think.

    Example:
        ```python
        Anthropic("claude-sonnet-5-5")
        ```
    """

    _maker = "anthropic"
    _route = "/v1/messages"
    _transcript = AnthropicTranscript

    def _url(self, base: SplitResult) -> SplitResult:
        # Anthropic's own base URL is written without /v1, and OpenAI's with it.
        return super()._url(base._replace(path=base.path.removesuffix("/v1")))

    def _headers(self, key: str | None) -> dict[str, str]:
        # Compatible servers look for the key in one header or the other.
        headers = {} if self._is_home else super()._headers(key)
        if key:
            headers["x-api-key"] = key
        return headers | {"anthropic-version": _VERSION}

    def _body(self, request: Request, transcript: AnthropicTranscript, stream: bool) -> bytes:
        # A fifth mark is refused, so whoever places one of their own places them all.
        marks = "'cache_control':" not in repr(request.sampling.extra)
        fields: Json = {
            "model": request.model,
            "stream": stream,
            "max_tokens": request.sampling.max_tokens or _default_max_tokens(request),
            "stop_sequences": request.sampling.stop,
            **_instructions_and_tools(request, transcript, marks),
            "tool_choice": tool_choice(
                request, _CHOICES, lambda name: {"type": "tool", "name": name}
            ),
        }
        if (schema := answer_schema(request, self._vendor)) and is_strict(schema):
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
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


def _default_max_tokens(request: Request) -> int:
    thinking = mapping(mapping(request.sampling.extra).get("thinking"))
    if thinking.get("type") == "adaptive" or _THINKS_UNASKED.search(request.model or ""):
        return _THINKING_MAX_TOKENS
    return _DEFAULT_MAX_TOKENS + (count(thinking.get("budget_tokens")) or 0)
