"""A conversation as the input items of a Responses request."""

from __future__ import annotations

from synaptum.providers.attachments import (
    data_url,
    flagged,
    inline_file,
    only_text,
    result_content,
)
from synaptum.providers.loose import Json
from synaptum.providers.schemas import tool_schema
from synaptum.providers.transcripts import Transcript, encode
from synaptum.values.messages import Content, Image, Part, Reasoning, Text, ToolCall, ToolResult
from synaptum.values.requests import ToolDefinition


class ResponsesTranscript(Transcript):
    protocol = "responses"

    def _tool(self, tool: ToolDefinition) -> Json:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool_schema(tool.parameters),
            # Left unsaid it is on, and makes every optional parameter a required one.
            "strict": False,
        }

    def _add_user(self, content: list[Content]) -> None:
        self.items.append(encode({"role": "user", "content": _content(content)}))

    def _add_assistant(self, parts: list[Part], fields: Json) -> None:
        # Reasoning is refused without the item that it led to, which a token limit may have cut.
        while isinstance(parts[-1], Reasoning):
            parts.pop()
        for part in parts:
            if isinstance(part, Text):
                self.items.append(encode(self._message(part)))
            elif isinstance(part, ToolCall):
                self.items.append(encode(self._call(part)))
            elif isinstance(part, Reasoning) and (item := self._fields(part)):
                self.items.append(encode(item))

    def _message(self, text: Text) -> Json:
        fields = dict(self._fields(text))
        citations = fields.pop("citations", [])
        message: Json = {"type": "message", "role": "assistant", "content": text.text, **fields}
        if "id" in fields:
            content = [{"type": "output_text", "text": text.text, "annotations": citations}]
            message |= {"content": content, "status": "completed"}
        return message

    def _call(self, call: ToolCall) -> Json:
        return {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": encode(call.arguments).decode(),
            **self._fields(call),
        }

    def _add_results(self, results: list[ToolResult]) -> None:
        for result in results:
            output = _content(flagged(result_content(result, self.carried), result.is_error))
            item = {"type": "function_call_output", "call_id": result.call_id, "output": output}
            self.items.append(encode(item))


def _content(content: list[Content]) -> str | list[Json]:
    return only_text(content) or [_part(part) for part in content]


def _part(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    return {"type": "input_file", **inline_file(part)}
