"""What a rule of the contract works with."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from synaptum import RunBusy, Status
from synaptum.stores import Batch, Checkpointer, Claim, Entry, Head
from synaptum.testing.common import Maker, described, opened


class Bench:
    """Two objects that open one store, and a run id that it has never seen."""

    def __init__(self, open: Maker[Checkpointer], store: Checkpointer, other: Checkpointer) -> None:
        self.store, self.other = store, other
        self.run_id = f"contract-{secrets.token_hex(8)}"
        self._open = open

    async def started(self, status: Status = Status.RUNNING, suffix: str = "") -> Claim:
        """Claim a new run, and give it two entries."""
        claim = await self.store.claim(self.run_id + suffix)
        await self.store.append(claim, batch(0, 2, status))
        return claim

    async def holds(self, count: int) -> None:
        """Require that the run has just its first `count` entries."""
        stored = await self.other.read(self.run_id)
        same("the entries", list(stored.entries), entries(0, count))
        same("the length", stored.length, count)

    async def inbox(self) -> list[bytes]:
        return list((await self.other.read(self.run_id)).inbox)

    async def owned(self) -> bool:
        return (await self.other.read(self.run_id)).owned

    async def heads(self, *statuses: Status) -> list[Head]:
        found = await self.other.heads(statuses)
        return [head for head in found if head.run_id.startswith(self.run_id)]

    async def reopen(self) -> None:
        await self.close()
        self.store, self.other = await opened(self._open), await opened(self._open)

    async def close(self) -> None:
        await self.store.close()
        await self.other.close()


Rule = Callable[[Bench], Awaitable[None]]


def entries(position: int, count: int) -> list[Entry]:
    """Their checksums need all 32 bits, as real ones do."""
    numbers = range(position, position + count)
    return [Entry(seq, b'{"n":%d}' % seq, 2**32 - 1 - seq) for seq in numbers]


def batch(position: int, count: int, status: Status = Status.RUNNING, **options: Any) -> Batch:
    return Batch(position, entries(position, count), status, **options)


def same(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected!r:.200}, found {found!r:.200}")


async def refused(what: str, call: Awaitable[object], error: type[Exception] = RunBusy) -> None:
    try:
        await call
    except error:
        return
    except Exception as other:
        raise AssertionError(f"{what} raised {described(other)}, not {error.__name__}") from other
    raise AssertionError(f"{what} went through, and should raise {error.__name__}")


async def winners(*calls: Awaitable[object]) -> list[int]:
    """Race calls, and return the positions of those that did not get `RunBusy`."""
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException) and not isinstance(outcome, RunBusy):
            raise outcome
    return [index for index, outcome in enumerate(outcomes) if not isinstance(outcome, RunBusy)]
