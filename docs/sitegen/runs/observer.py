"""Runs first in each of an example's processes, and notes every journal entry that passes by.

An entry is written out at once, because the process may be killed and its store deleted. Reads are
noted too: they hold what a killed process committed and had no time to note.
"""

import functools
import json
import os
from collections.abc import Iterable, Sequence

from synaptum.stores import Batch, Checkpointer, Claim, Entry, Stored

NOTES = os.path.join(globals()["CAPTURED"], "journals.jsonl")
noted: set[tuple[str, int, int]] = set()


def note(run_id: str, entries: Iterable[Entry]) -> None:
    lines = []
    for seq, body, checksum in entries:
        if (run_id, seq, checksum) not in noted:
            noted.add((run_id, seq, checksum))
            lines.append(json.dumps([run_id, seq, body.decode(errors="replace"), checksum]))
    if lines:
        # One write, so that processes do not mix their lines. It starts a line of its own, in
        # case the last writer was killed halfway.
        with open(NOTES, "ab", buffering=0) as file:
            file.write("\n".join(["", *lines]).encode())


def watch(store: type[Checkpointer]) -> None:
    append, read = store.append, store.read

    @functools.wraps(append)
    async def noting_append(self: Checkpointer, claim: Claim, batch: Batch) -> Sequence[bytes]:
        if not (refusal := await append(self, claim, batch)):
            note(claim.run_id, batch.entries)
        return refusal

    @functools.wraps(read)
    async def noting_read(self: Checkpointer, run_id: str) -> Stored:
        stored = await read(self, run_id)
        note(run_id, stored.entries)
        return stored

    for name, method in (("append", noting_append), ("read", noting_read)):
        if name in vars(store):
            setattr(store, name, method)


for kind in Checkpointer.__subclasses__():
    watch(kind)
# For the stores that are imported later, or that the example defines.
Checkpointer.__init_subclass__ = classmethod(watch)  # type: ignore[assignment, method-assign]
