"""A conversation as Chat Completions messages."""

from __future__ import annotations

import re

from synaptum.providers.attachments import (
    data_url,
    flagged,
    inline_file,
    only_text,
    result_content,
)
from synaptum.providers.loose import Json, mapping
from synaptum.providers.schemas import tool_schema
from synaptum.providers.thinking import as_written
from synaptum.providers.transcripts import NO_REPLY, Transcript, encode
from synaptum.values.messages import (
    Content,
    Image,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    text_of,
)
from synaptum.values.requests import Request, ToolDefinition
from synaptum.values.vendors import Vendor

_MISTRAL = re.compile(r"(?i)(?:mi[sx]|magis|minis|devs|codes|pix)tral")
# What Google documents for a call that Gemini did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatTranscript(Transcript):
    protocol = "chat"

    def __init__(self, host: str, vendor: Vendor, request: Request) -> None:
        super().__init__(host, vendor, request)
        self._is_mistral = bool(_MISTRAL.search(f"{host} {vendor.prefix} {request.model}"))
        self._last_role = ""
        self._user_content: list[Content] = []
        if request.system:
            self._append({"role": "system", "content": request.system})

    def _append(self, message: Json) -> None:
        self.items.append(encode(message))
        self._last_role = message["role"]

    def _tool(self, tool: ToolDefinition) -> Json:
        function = {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool_schema(tool.parameters),
        }
        return {"type": "function", "function": function}

    def _add_user(self, content: list[Content]) -> None:
        if self._last_role == "user":
            # Many chat templates refuse two user turns in a row.
            self.items.pop()
            content = self._user_content + content
        elif self._last_role == "tool" and self._is_mistral:
            # Mistral's also refuses a user turn straight after a tool's.
            self._add_assistant([NO_REPLY], {})
        self._user_content = content
        self._append({"role": "user", "content": only_text(content) or list(map(_part, content))})

    def _add_assistant(self, parts: list[Part], fields: Json) -> None:
        message: Json = {"role": "assistant", "content": text_of(tuple(parts))}
        thoughts = [part for part in parts if isinstance(part, Reasoning)]
        if name := fields.get("reasoning_field"):
            message[name] = "".join(part.text for part in thoughts)
        if self._vendor.demands_reasoning:
            message.setdefault("reasoning_content", "")
        message |= mapping(fields.get("extra"))
        if calls := [self._call(part) for part in parts if isinstance(part, ToolCall)]:
            if self._vendor.demands_signatures and not fields:
                calls[0]["extra_content"] = _NO_SIGNATURE
            # A model that thinks inline reads it again between calls, but not after its answer.
            inline = "" if name else "".join(map(as_written, thoughts))
            message |= {"content": inline + message["content"] or None, "tool_calls": calls}
        self._append(message)

    def _call(self, call: ToolCall) -> Json:
        function = {"name": call.name, "arguments": encode(call.arguments).decode()}
        return {"id": call.id, "type": "function", "function": function, **self._fields(call)}

    def _add_results(self, results: list[ToolResult]) -> None:
        # A tool message holds only text, so files follow all the results, as the user's.
        attached: list[Content] = []
        for result in results:
            content = flagged(result_content(result, self.carried), result.is_error)
            texts = [part.text for part in content if isinstance(part, Text)]
            if files := [part for part in content if not isinstance(part, Text)]:
                texts.append("[The files of this result are in the next user message.]")
                attached += [Text(f"[The files returned by call {result.call_id}:]"), *files]
            text = "\n\n".join(texts)
            self._append({"role": "tool", "tool_call_id": result.call_id, "content": text})
        if attached:
            self._add_user(attached)


def _part(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    return {"type": "file", "file": inline_file(part)}
