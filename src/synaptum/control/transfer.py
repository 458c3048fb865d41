"""Whole runs: out of a store as JSON Lines, into one, and gone."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Literal

import msgspec

from synaptum.engine.owner import Owner
from synaptum.journal import views
from synaptum.journal.codec import Entry, seal, unseal
from synaptum.journal.fold import fold
from synaptum.journal.records import FORMAT, Record
from synaptum.session import checked_run_id
from synaptum.stores.base import Batch, Checkpointer
from synaptum.values.errors import ConfigurationError, JournalError
from synaptum.values.steps import Status


class _Header(msgspec.Struct):
    synaptum: Literal["run"]
    format: int
    run_id: str
    records: int


class _Line(msgspec.Struct):
    seq: int
    checksum: int
    record: msgspec.Raw


async def export_run(store: Checkpointer, run_id: str) -> bytes:
    """A run as UTF-8 JSON Lines: a header, then each record, with its unread decisions last."""
    stored = await store.read(run_id)
    unread = stored.records(run_id)[stored.length :]
    entries = [*stored.entries, *seal(unread, stored.length, stored.entries[-1].checksum)]
    header = _Header("run", FORMAT, run_id, len(entries))
    lines = [_Line(seq, checksum, msgspec.Raw(body)) for seq, body, checksum in entries]
    return msgspec.json.Encoder().encode_lines([header, *lines])


async def import_run(store: Checkpointer, data: bytes | str, *, run_id: str | None = None) -> str:
    """Add an exported run to a store, under its own id or under `run_id`, and return the id.

    It is the same run, with the same idempotency keys and approvals, so resume only one copy.
    """
    header, entries = _parse(data)
    run_id = header.run_id if run_id is None else run_id
    await _create(store, run_id, unseal(header.run_id, entries, header.records), entries)
    return run_id


async def delete(store: Checkpointer, run_id: str) -> None:
    """Remove a run for good, even a damaged one. Raises `RunBusy` if it is running."""
    await store.read(run_id)
    owner = await Owner.take(store, run_id)
    try:
        await store.remove(owner.claim)
    finally:
        await owner.release()


async def create(store: Checkpointer, run_id: str, records: Sequence[Record]) -> None:
    await _create(store, run_id, records, seal(records))


async def _create(
    store: Checkpointer, run_id: str, records: Sequence[Record], entries: Sequence[Entry]
) -> None:
    state = fold(checked_run_id(run_id), records)
    if not state.tasks:
        raise JournalError(f"Run {run_id!r} has no task, so it is not a whole run.")
    # Listings read a run that is stored as waiting in full, which is right for any open one.
    status = views.status(state, False, time.time()) if state.task.end else Status.WAITING
    claim = await store.claim(run_id)
    try:
        if claim.length:
            raise ConfigurationError(
                f"{store.location} already has a run {run_id!r}, which was left as it is. "
                "Choose another id, or delete that run first."
            )
        await store.append(claim, Batch(0, entries, status))
    finally:
        await store.release(claim)


def _parse(data: bytes | str) -> tuple[_Header, list[Entry]]:
    # Split as bytes: `str.splitlines` would also cut at U+2028 inside a record.
    lines = [(n, line) for n, line in enumerate(_utf8(data).splitlines(), 1) if line.strip()]
    try:
        header = msgspec.json.decode(lines[0][1] if lines else b"", type=_Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise JournalError(
            "This is not an exported run: its first line is not the header that "
            "`synaptum export` and export_run write."
        ) from error
    if header.format > FORMAT:
        raise JournalError(
            f"This export is in format {header.format}, and this Synaptum reads up to {FORMAT}. "
            "Upgrade Synaptum to import it."
        )
    return header, [_entry(number, line) for number, line in lines[1:]]


def _entry(number: int, text: bytes) -> Entry:
    try:
        line = msgspec.json.decode(text, type=_Line)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise JournalError(
            f"Line {number} of the export is cut or edited ({error}). Export the run again."
        ) from error
    return Entry(line.seq, bytes(line.record), line.checksum)


def _utf8(data: bytes | str) -> bytes:
    """Windows editors add a byte order mark, and PowerShell's `>` writes UTF-16."""
    if isinstance(data, bytes) and data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16", "replace")
    encoded = data.encode("utf-8", "replace") if isinstance(data, str) else data
    return encoded.removeprefix(b"\xef\xbb\xbf")
