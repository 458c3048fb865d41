"""Converting conversations from and to the dictionaries of OpenAI's Chat Completions API."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct

from synaptum.providers.attachments import base64, data_url, flagged
from synaptum.values.errors import ConfigurationError
from synaptum.values.limits import require
from synaptum.values.messages import (
    Content,
    Document,
    Image,
    Message,
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
)
from synaptum.values.text import preview

__all__ = ["from_openai", "to_openai"]

_DATA_URL = re.compile(r"data:([^;,]+)[^,]{0,200};base64,", re.IGNORECASE)
_AUDIO = {"audio/wav": "wav", "audio/mp3": "mp3"}


class _Text(Struct, tag="text"):
    text: str


class _Refusal(Struct, tag="refusal"):
    refusal: str


class _Url(Struct):
    url: str


class _Image(Struct, tag="image_url"):
    image_url: _Url | str


class _FileData(Struct):
    file_data: str | None = None
    filename: str | None = None


class _File(Struct, tag="file"):
    file: _FileData


class _AudioData(Struct):
    data: str
    format: str


class _Audio(Struct, tag="input_audio"):
    input_audio: _AudioData


class _Function(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(Struct):
    id: str
    function: _Function


class _Message(Struct):
    """An SDK's dump has every field, with null for those that it does not use."""

    role: str
    content: str | list[_Text | _Refusal | _Image | _File | _Audio] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    function_call: Any = None
    audio: Any = None


def from_openai(messages: Iterable[Any]) -> list[Message]:
    """Convert OpenAI-style messages into a `history` for `Agent.run`.

    Each becomes one `Message`, so positions stay the same. What a `Message` has no place for is
    left out: a participant's `name`, an image's `detail` and a reply's `annotations`.

    Args:
        messages: Dictionaries, or the message objects of OpenAI's SDK.

    Raises:
        ConfigurationError: A message cannot be converted, and the error gives its position. That
            includes a system or developer message, whose text belongs in `Agent(instructions=...)`,
            and a file that is only named by a URL or an id.
    """
    converted = []
    for position, given in enumerate(_listed(messages)):
        try:
            plain = given.model_dump() if hasattr(given, "model_dump") else given
            converted.append(_read(msgspec.convert(plain, _Message, from_attributes=True)))
        except ValueError as error:
            cause = preview(str(error), 300).replace("`$.", "`")
            raise ConfigurationError(
                f"messages[{position}] cannot be converted: {cause}."
            ) from None
    return converted


def to_openai(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Convert messages, such as `RunState.messages`, into OpenAI-style dictionaries of JSON data.

    The format has no place for some things. Reasoning is left out, a result that is an error says
    so in its text, and the files of a turn's results follow them in a user message.

    Args:
        messages: The conversation, oldest first.
    """
    listed = _listed(messages)
    for position, message in enumerate(listed):
        require(f"messages[{position}]", message, Message, "a Message")
    converted: list[dict[str, Any]] = []
    for role, same in groupby(listed, lambda message: message.role):
        if role == Role.TOOL:
            converted += _results(result for message in same for result in message.results)
        else:
            converted += map(_write, same)
    return converted


def _listed(messages: Iterable[Any]) -> list[Any]:
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise ConfigurationError(f"messages is a {type(messages).__name__}. Give a list of them.")
    return list(messages)


def _read(message: _Message) -> Message:
    if message.role in ("system", "developer"):
        raise ValueError(
            f"it is a {message.role} message, and instructions are not part of a history. Give "
            "its text to Agent(instructions=...), and leave it out of the list"
        )
    if message.role == "function" or message.function_call:
        raise ValueError("it uses the old function calling. Write it as tool_calls and a tool role")
    if message.role not in tuple(Role):
        raise ValueError(f"its role is {preview(message.role)!r}. Use user, assistant or tool")
    if message.audio:
        raise ValueError("its audio is kept by OpenAI. Put the transcript in content instead")
    given = message.content or []
    content = [Text(given)] if isinstance(given, str) else [_read_part(part) for part in given]
    if message.role == Role.TOOL:
        if not message.tool_call_id:
            raise ValueError("it is a tool's result with no tool_call_id. Add the id of its call")
        return Message(Role.TOOL, (ToolResult(message.tool_call_id, tuple(content)),))
    thought: list[Part] = (
        [Reasoning(message.reasoning_content)] if message.reasoning_content else []
    )
    refusal = [Text(message.refusal)] if message.refusal else []
    calls = map(_read_call, message.tool_calls or ())
    return Message(Role(message.role), (*thought, *content, *refusal, *calls))


def _read_call(call: _Call) -> ToolCall:
    name, arguments = call.function.name, call.function.arguments
    if isinstance(arguments, dict):
        return ToolCall(call.id, name, arguments)
    return ToolCall.parse(call.id, name, arguments or "")


def _read_part(part: _Text | _Refusal | _Image | _File | _Audio) -> Content:
    match part:
        case _Text():
            return Text(part.text)
        case _Refusal():
            return Text(part.refusal)
        case _Image(image_url=_Url(url=url) | str(url)):
            if not (header := _DATA_URL.match(url)):
                raise ValueError(
                    "it has an image that is not a data: URL in Base64, and nothing is downloaded "
                    "here. Fetch the image, and put it in the message as one"
                )
            return Image(_decoded(url[header.end() :]), header[1])
        case _File(file=_FileData(file_data=str(data), filename=name)):
            if header := _DATA_URL.match(data):
                return Document(_decoded(data[header.end() :]), header[1], name)
            return Document(_decoded(data), name=name)
        case _Audio(input_audio=audio):
            return Document(_decoded(audio.data), f"audio/{audio.format}")
    raise ValueError("it has a file that is kept by OpenAI. Put its content in file_data")


def _decoded(text: str) -> bytes:
    try:
        return b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise ValueError(f"it has an image or a file that is not valid Base64 ({error})") from None


def _write(message: Message) -> dict[str, Any]:
    content = _write_content([part for part in message.content if isinstance(part, Content)])
    written = {"role": Role(message.role).value, "content": content}
    if calls := [_write_call(call) for call in message.calls]:
        written |= {"content": content or None, "tool_calls": calls}
    return written


def _write_call(call: ToolCall) -> dict[str, Any]:
    arguments = call.malformed or msgspec.json.encode(call.arguments).decode()
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _results(results: Iterable[ToolResult]) -> Iterator[dict[str, Any]]:
    attached: list[Content] = []
    for result in results:
        content = flagged(list(result.content or [Text("")]), result.is_error)
        if files := [part for part in content if not isinstance(part, Text)]:
            attached += [Text(f"[The files returned by call {result.call_id}:]"), *files]
        text = _write_content([part for part in content if isinstance(part, Text)])
        yield {"role": "tool", "tool_call_id": result.call_id, "content": text}
    if attached:
        yield {"role": "user", "content": _write_content(attached)}


def _write_content(content: list[Content]) -> Any:
    match content:
        case []:
            return ""
        case [Text(text=text)]:
            return text
    return [_write_part(part) for part in content]


def _write_part(part: Content) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    if kind := _AUDIO.get(part.media_type):
        return {"type": "input_audio", "input_audio": {"data": base64(part), "format": kind}}
    return {"type": "file", "file": {"filename": part.name or "file", "file_data": data_url(part)}}
