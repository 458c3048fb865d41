"""Records as bytes, and the checks that show a stored journal to be whole.

Each entry's checksum continues the one before, and the store keeps the count apart, so an edited,
missing, reordered or cut record is noticed. That guards against accidents, not against forgery.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from synaptum.journal.records import FORMAT, AnyRecord, Record, RunStarted
from synaptum.values.errors import JournalError
from synaptum.values.messages import Value
from synaptum.values.text import well_formed

_encode = msgspec.json.Encoder().encode
_new = tuple.__new__  # A NamedTuple's own constructor is Python, and three times slower.
_decode = msgspec.json.Decoder(AnyRecord).decode


class Entry(NamedTuple):
    """A record as a store keeps it: its position in the run, UTF-8 JSON, and a checksum.

    Attributes:
        seq: Its position, counted from 0.
        body: The record.
        checksum: A CRC-32 of the body that continues the previous entry's.
    """

    seq: int
    body: bytes
    checksum: int


def encode(record: Value) -> bytes:
    try:
        try:
            return _encode(record)
        except UnicodeEncodeError:
            return _encode(_scrub(msgspec.to_builtins(record)))
    except (TypeError, ValueError, RecursionError) as error:
        raise JournalError(
            f"A {type(record).__name__} record cannot be stored: {error}. "
            "Whatever a gateway puts in a reply must be JSON."
        ) from error


def decode(body: bytes) -> AnyRecord:
    try:
        return _decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise JournalError(
            f"A record cannot be read: {error}. If a newer Synaptum wrote it, upgrade."
        ) from error


def seal(records: Iterable[Record], seq: int = 0, checksum: int = 0) -> list[Entry]:
    """Encode records to follow a journal of `seq` entries whose last has `checksum`."""
    entries = []
    for record in records:
        body = encode(record)
        checksum = zlib.crc32(body, checksum)
        entries.append(_new(Entry, (seq, body, checksum)))
        seq += 1
    return entries


def find_fault(
    entries: Sequence[Entry], length: int, start: int = 0, checksum: int = 0
) -> str | None:
    """What is wrong with a journal that should have `length` entries, if anything.

    `entries` may leave out the first `start`, the last of which had `checksum`.
    """
    for expected, (seq, body, stored) in enumerate(entries, start):
        if seq != expected:
            return f"record {expected} is missing"
        checksum = zlib.crc32(body, checksum)
        if checksum != stored:
            return f"record {seq} has been edited or cut"
    if start + len(entries) != length:
        return f"it has {start + len(entries)} records, and should have {length}"
    return None


def unseal(
    run_id: str, entries: Sequence[Entry], length: int, start: int = 0, checksum: int = 0
) -> Iterator[AnyRecord]:
    """Check a journal now, and decode its records as they are asked for."""
    if fault := find_fault(entries, length, start, checksum):
        raise damaged(run_id, fault)
    first = decode(entries[0].body) if entries else None
    if isinstance(first, RunStarted):
        require_format(run_id, first.format)
    return (decode(entry.body) for entry in entries)


def require_format(run_id: str, format: int) -> None:
    if format > FORMAT:
        raise JournalError(
            f"Run {run_id!r} is in journal format {format}, and this Synaptum reads "
            f"up to {FORMAT}. Upgrade Synaptum to open it."
        )


def damaged(run_id: str, how: str) -> JournalError:
    return JournalError(
        f"The journal of run {run_id!r} is damaged: {how}. Going on could repeat an effect. "
        "Restore it from a backup or an export, or delete the run."
    )


def _scrub(value: Any) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, dict):
        return {_scrub(key): _scrub(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_scrub(item) for item in value]
    return value
