"""Which runs each listing has, as SQL. Indexes are named, so that no plan depends on statistics."""

from __future__ import annotations

from collections.abc import Collection
from sqlite3 import Connection
from typing import NamedTuple

from synaptum.stores.search import Search, labels
from synaptum.values.steps import Status

# Up to this many runs with a label are sorted. With more, going by age finds a page sooner.
_FEW = 20_000
_NEWEST_FIRST = "updated_at DESC, run_id DESC"


class Listing(NamedTuple):
    """A condition on `runs`, its named values, and the order."""

    where: str
    values: dict[str, object]
    order: str = "id"


def with_status(statuses: Collection[Status]) -> Listing:
    return Listing(_among(statuses), {})


def with_unread(statuses: Collection[Status]) -> Listing:
    return Listing(f"id IN ({_unread(statuses)})", {})


def due(woken_by_posts: Collection[Status], now: float, owner: str | None) -> Listing:
    """Without the runs that `owner` has. Other owners' are in it, since they may have died."""
    where = f"""(owner IS NULL OR owner IS NOT :owner) AND id IN (
        SELECT id FROM runs INDEXED BY runs_by_status WHERE status = 'running'
        UNION ALL {_unread(woken_by_posts)}
        UNION ALL SELECT id FROM runs INDEXED BY runs_by_due WHERE due <= :now
    )"""
    return Listing(where, {"now": now, "owner": owner})


def found(search: Search, db: Connection) -> Listing:
    counts = {label: _count(db, label) for label in labels(search.agent, search.tags)}
    checks = ["is_root", "length > 0"]
    checks += [f"EXISTS (SELECT 1 FROM labels WHERE run = id AND label = {n})" for n in counts]
    values: dict[str, object] = {"limit": -1 if search.limit is None else search.limit}
    if search.before is not None:
        checks.append("(updated_at, run_id) < (:time, :run_id)")
        values["time"], values["run_id"] = search.before
    matches = " AND ".join(checks)
    order = f"{_NEWEST_FIRST} LIMIT :limit" if search.is_paged else "id"
    rarest = min(counts, key=counts.__getitem__, default=None)
    if rarest is not None and (counts[rarest] < _FEW or not search.is_paged):
        ids = f"SELECT run FROM labels WHERE label = {rarest}"
    elif search.is_paged:
        ids = " UNION ALL ".join(_newest(status, matches) for status in search.statuses)
    else:
        return Listing(f"{_among(search.statuses)} AND {matches}", values)
    # The plus sign keeps SQLite from going through every run with the status instead.
    return Listing(f"id IN ({ids}) AND +{_among(search.statuses)} AND {matches}", values, order)


def _newest(status: Status, matches: str) -> str:
    """Running runs are few, and indexing their age would slow every write."""
    if status is Status.RUNNING:
        source = "runs_by_status WHERE"
    else:
        source = "runs_by_age WHERE status != 'running' AND"
    return f"""SELECT * FROM (
        SELECT id FROM runs INDEXED BY {source} status = '{status.value}' AND {matches}
        ORDER BY {_NEWEST_FIRST} LIMIT :limit
    )"""


def _count(db: Connection, label: int) -> int:
    query = f"SELECT count(*) FROM (SELECT 1 FROM labels WHERE label = ? LIMIT {_FEW})"
    return int(db.execute(query, (label,)).fetchone()[0])


def _unread(statuses: Collection[Status]) -> str:
    return (
        f"SELECT id FROM runs INDEXED BY runs_with_unread WHERE unread > 0 AND {_among(statuses)}"
    )


def _among(statuses: Collection[Status]) -> str:
    return f"status IN ({', '.join(repr(status.value) for status in statuses)})"
