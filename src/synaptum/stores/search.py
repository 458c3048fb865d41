"""What a listing says of each run, and finding runs by their agent, tags and age."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from synaptum.values.steps import Status


class Head(NamedTuple):
    """A run in a listing.

    Attributes:
        run_id: The run's id.
        status: That of the last batch.
        owned: Whether a live owner holds a claim.
        unread: How many inbox messages are unread.
        first: The body of its first entry.
        updated_at: When the last batch was written, in seconds since the epoch.
    """

    run_id: str
    status: Status
    owned: bool
    unread: int
    first: bytes
    updated_at: float


@dataclass(frozen=True, kw_only=True)
class Search:
    """Which runs `Checkpointer.find_heads` lists. A sub-agent's run is never among them.

    With neither `before` nor `limit`, they come in the order in which they were started. With
    either, they come in falling order of `(updated_at, run_id)`, with times in whole microseconds.

    Attributes:
        statuses: The last batch had one of these.
        agent: The first record has this as its `agent`.
        tags: The first record has all of these among its `tags`.
        before: `(updated_at, run_id)` is less than this.
        limit: List no more than this many.
    """

    statuses: Collection[Status] = tuple(Status)
    agent: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    before: tuple[float, str] | None = None
    limit: int | None = None

    @property
    def is_paged(self) -> bool:
        """Whether the newest come first."""
        return self.before is not None or self.limit is not None


class Start(msgspec.Struct):
    """What searches need of a run's first record."""

    agent: str
    tags: dict[str, str] = {}
    at: float = 0.0


_decode = msgspec.json.Decoder(Start).decode


def read_start(first: bytes) -> Start | None:
    """`None` for a record that is damaged or encrypted."""
    try:
        return _decode(first)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def labels(agent: str | None, tags: Mapping[str, str]) -> list[int]:
    """An agent and tags as an index holds them: 64-bit hashes, which fit whatever the text is."""
    texts = [f"tag {len(name)} {name}{value}" for name, value in tags.items()]
    texts += [] if agent is None else [f"agent {agent}"]
    digests = (hashlib.sha256(text.encode(errors="surrogatepass")).digest() for text in texts)
    return [int.from_bytes(digest[:8], signed=True) for digest in digests]


def labels_of(first: bytes) -> list[int]:
    start = read_start(first)
    return labels(start.agent, start.tags) if start else []


def is_match(search: Search, first: bytes) -> bool:
    if search.agent is None and not search.tags:
        return True
    start = read_start(first)
    return bool(
        start and search.agent in (None, start.agent) and search.tags.items() <= start.tags.items()
    )


def in_order(search: Search, heads: Iterable[Head]) -> list[Head]:
    """Apply `before` and `limit` to matching heads that come oldest first."""
    if not search.is_paged:
        return list(heads)
    found = [head for head in heads if search.before is None or _place(head) < search.before]
    return sorted(found, key=_place, reverse=True)[: search.limit]


def to_microsecond(seconds: float) -> float:
    """A time that is the same after it has been a `datetime`, so that it can mark a page's end."""
    return int(seconds * 1e6 + 0.5) / 1e6


def _place(head: Head) -> tuple[float, str]:
    return head.updated_at, head.run_id
