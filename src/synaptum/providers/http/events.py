"""Server-sent events, framed as bytes.

A read may end anywhere, even inside a character or a CRLF, and only CR and LF end a line:
`str.splitlines` would also cut at the U+2028 in a JSON string.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from synaptum.providers.http.endpoint import MAX_BODY, too_large


class Event(NamedTuple):
    name: str
    data: bytes


class EventReader:
    """Takes the bytes of a stream as they come, and gives its events."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Event]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if len(self._line) + len(self._data) > MAX_BODY:
                raise too_large("event", MAX_BODY)
            if piece.endswith((b"\n", b"\r")) and (event := self._end_line()):
                yield event

    def close(self) -> Event | None:
        """The last event, if the server left out the blank line after it. It may be cut."""
        return self._end_line() or self._end_event()

    def _end_line(self) -> Event | None:
        line = bytes(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
        self._line.clear()
        if not line:
            return self._end_event()
        field, _, value = line.partition(b":")
        if field == b"event":
            self._name = value
        elif field == b"data":
            self._data += value + b"\n"
        elif field == b"error":  # how older llama.cpp servers report one
            self._name = field
            self._data += value + b"\n"
        return None

    def _end_event(self) -> Event | None:
        name, data = self._name.strip(), bytes(self._data).strip()
        self._name = b""
        self._data.clear()
        # Some proxies put their keep-alive comment inside a data line.
        if not data or data.startswith(b":") or name == b"ping":
            return None
        return Event(name.decode(errors="replace"), data)
