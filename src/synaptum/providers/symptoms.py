"""Warnings about a server that answers, but is not set up as it should be."""

from __future__ import annotations

import logging
import re
from typing import NamedTuple

from synaptum.values.messages import Reasoning, Role
from synaptum.values.requests import Request, Response

log = logging.getLogger("synaptum")

_CALL_MARKUP = re.compile(
    r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|(?:python_tag|tool_calls?\w*)\|>|<｜tool▁call"
)
# More than a server could add to a prompt without counting one token.
_GROWTH = 1_000


class Measured(NamedTuple):
    """The size of a request, and what the server counted in it."""

    bytes: int = 0
    tokens: int = 0


def warn_of_call_in_text(response: Response) -> None:
    """It stays text, because the model may only be quoting."""
    if not response.message.calls and (markup := _CALL_MARKUP.search(response.message.text)):
        log.warning(
            "The model wrote a tool call in its text (%s), so nothing ran. The server's tool "
            "parser looks misconfigured: llama.cpp needs --jinja, and vLLM needs "
            "--enable-auto-tool-choice with the model's --tool-call-parser.",
            markup[0],
        )


def warn_of_dropped_input(request: Request, before: Measured, now: Measured) -> None:
    """Ollama cuts a prompt that does not fit, and answers as if it had read it all."""
    is_flat = now.tokens == before.tokens > 0 and now.bytes > before.bytes + _GROWTH
    if (is_flat or now.tokens < before.tokens) and not _sheds_reasoning(request):
        log.warning(
            "The conversation grew, but the server counted %d input tokens after %d. It is "
            "probably dropping part of the prompt: give it a larger context window "
            "(for Ollama, OLLAMA_CONTEXT_LENGTH).",
            now.tokens,
            before.tokens,
        )


def _sheds_reasoning(request: Request) -> bool:
    """Many models stop reading their earlier reasoning when the user speaks again."""
    return request.messages[-1].role == Role.USER and any(
        isinstance(part, Reasoning) for message in request.messages for part in message.content
    )
