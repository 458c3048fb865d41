"""Real models. A provider translates one protocol, and makes one attempt at each call."""

from synaptum.providers.anthropic.provider import Anthropic
from synaptum.providers.axonium.provider import Axonium
from synaptum.providers.chat.provider import OpenAIChat
from synaptum.providers.responses.provider import OpenAIResponses

__all__ = ["Anthropic", "Axonium", "OpenAIChat", "OpenAIResponses"]
