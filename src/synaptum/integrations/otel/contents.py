"""What spans say only when asked: messages, arguments and results, as the conventions' JSON."""

from __future__ import annotations

from typing import Any

from synaptum import Message, Reasoning, Request, Response, Text, ToolCall, ToolResult
from synaptum.extending import Part, to_text
from synaptum.integrations.otel.attributes import Attributes, finish_reason


def of_request(request: Request) -> Attributes:
    found = {"gen_ai.input.messages": to_text([_message(each) for each in request.messages])}
    if request.system:
        found["gen_ai.system_instructions"] = to_text([_part(Text(request.system))])
    return found


def of_response(response: Response) -> Attributes:
    message = _message(response.message) | {"finish_reason": finish_reason(response)}
    return {"gen_ai.output.messages": to_text([message])}


def of_call(call: ToolCall) -> Attributes:
    return {"gen_ai.tool.call.arguments": to_text(call.arguments)}


def of_result(result: ToolResult) -> Attributes:
    return {"gen_ai.tool.call.result": to_text(result.text)}


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": [_part(part) for part in message.content]}


def _part(part: Part) -> dict[str, Any]:
    match part:
        case Text():
            return {"type": "text", "content": part.text}
        case Reasoning():
            return {"type": "reasoning", "content": part.text}
        case ToolCall(id=id, name=name, arguments=arguments):
            return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}
        case ToolResult():
            return {"type": "tool_call_response", "id": part.call_id, "response": part.text}
        case _:  # A file's bytes would be exported again with every turn.
            return {"type": "attachment", "mime_type": part.media_type, "size": len(part.data)}
