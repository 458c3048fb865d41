"""A conversation as Anthropic messages.

Anthropic signs a thinking block together with all that came before it, and refuses the request
if any of that has changed, as it does with compaction or new instructions. So a reply remembers a
hash of the conversation that it answered, and its thinking goes back only while that still holds.
"""

from __future__ import annotations

import hashlib

from synaptum.providers.attachments import base64, flagged, only_text, result_content
from synaptum.providers.loose import Json
from synaptum.providers.schemas import tool_schema
from synaptum.providers.transcripts import NO_REPLY, Transcript, encode
from synaptum.values.messages import Content, Image, Part, Reasoning, Text, ToolCall, ToolResult
from synaptum.values.requests import Request, ToolDefinition
from synaptum.values.vendors import Vendor

CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")


class AnthropicTranscript(Transcript):
    protocol = "anthropic"
    resumes_pauses = True

    def __init__(self, host: str, vendor: Vendor, request: Request) -> None:
        super().__init__(host, vendor, request)
        self._hash = hashlib.sha256(encode([request.system, self.tools]))
        self._last_user: int | None = None
        self._last_answered: int | None = None

    def origin(self) -> Json:
        return super().origin() | {"after": self._hash.hexdigest()[:16]}

    def marked_items(self) -> list[bytes]:
        """The messages, with a cache mark where the last request ended and where this one does.

        The first is there because a mark looks back only some twenty blocks for a cached prefix.
        """
        items = self.items.copy()
        for at in {self._last_answered, self._last_user}:
            if at is not None:
                items[at] = with_cache_mark(items[at].removesuffix(b"]}")) + b"]}"
        return items

    def _append(self, role: str, blocks: list[Json]) -> None:
        if role == "user":
            self._last_user = len(self.items)
        else:
            self._last_answered = self._last_user
        self.items.append(encode({"role": role, "content": blocks}))
        self._hash.update(self.items[-1])

    def _tool(self, tool: ToolDefinition) -> Json:
        schema = tool_schema(tool.parameters)
        return {"name": tool.name, "description": tool.description, "input_schema": schema}

    def _add_user(self, content: list[Content]) -> None:
        self._append("user", [_block(part) for part in content])

    def _add_assistant(self, parts: list[Part], fields: Json) -> None:
        blocks = [block for part in parts if (block := self._reply_block(part))]
        if fields.get("after") != self.origin()["after"]:
            blocks = [block for block in blocks if block.get("type") not in _THINKING]
        self._append("assistant", blocks or [_block(NO_REPLY)])

    def _reply_block(self, part: Part) -> Json:
        if isinstance(part, Text):
            return _block(part) | self._fields(part)
        if isinstance(part, ToolCall):
            call = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
            return call | self._fields(part)
        block = self._fields(part) if isinstance(part, Reasoning) else {}
        if isinstance(part, Reasoning) and block.get("type") == "thinking":
            return block | {"thinking": part.text}
        return block

    def _add_results(self, results: list[ToolResult]) -> None:
        if results:
            self._append("user", [self._result(result) for result in results])

    def _result(self, result: ToolResult) -> Json:
        content = result_content(result, self.carried)
        block: Json = {"type": "tool_result", "tool_use_id": result.call_id}
        if result.is_error and only_text(content) is not None:
            return block | {"content": list(map(_block, content)), "is_error": True}
        # A result marked as an error may hold only text, so one with files says so in words.
        return block | {"content": list(map(_block, flagged(content, result.is_error)))}


def with_cache_mark(encoded: bytes) -> bytes:
    """Add the mark to the JSON object that ends `encoded`."""
    return encoded.removesuffix(b"}") + b"," + encode(CACHE_MARK).removeprefix(b"{")


def _block(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.media_type, "data": base64(part)}
    if isinstance(part, Image):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, **({"title": part.name} if part.name else {})}
