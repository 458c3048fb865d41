"""The commands that look over a whole store: its runs, their cost, and deleting the old ones."""

from __future__ import annotations

import asyncio
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from synaptum import Status, control
from synaptum.cli.as_json import print_json
from synaptum.cli.costing import PricesOption, parse_prices
from synaptum.cli.errors import CommandError
from synaptum.cli.layout import STATUS_STYLES
from synaptum.cli.moving import confirm
from synaptum.cli.reading import JsonOption
from synaptum.cli.store import StoreOption, opened
from synaptum.cli.terminal import Terminal

_TIME = "A date or time such as 2026-03-01, in UTC unless it says otherwise, or an age such as 30d."
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}

AgentOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's runs.")]
TagOption = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="NAME=VALUE", help="Only the runs with this tag. Repeatable."),
]
TimeOption = Annotated[str | None, typer.Option(metavar="TIME", help=_TIME)]


async def runs(
    status: Annotated[
        Status | None, typer.Option(case_sensitive=False, help="Only the runs with this status.")
    ] = None,
    as_json: JsonOption = False,
    setting: StoreOption = None,
    agent: AgentOption = None,
    tags: TagOption = None,
    before: TimeOption = None,
    limit: Annotated[int | None, typer.Option(min=1, help="List at most this many.")] = None,
) -> None:
    """List the runs, oldest first.

    With --before or --limit, the most recently updated come first.
    """
    wanted, cutoff = _tags(tags), _time("--before", before)
    async with opened(setting) as store:
        found = await control.runs(
            store, status=status, agent=agent, tags=wanted, before=cutoff, limit=limit
        )
    if as_json:
        print_json(found)
    elif found:
        headings = ["RUN", "AGENT", "STATUS", "UPDATED"] + ["TAGS"] * any(r.tags for r in found)
        Terminal().table(headings, [_run_row(run)[: len(headings)] for run in found])
    else:
        kind = ("such " if agent or wanted or cutoff else "") + (f"{status} " if status else "")
        Terminal().line(f"There are no {kind}runs in {store.location}.")


async def costs(
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GROUP", help="agent (the default), model, day or tag:NAME. Repeatable."
        ),
    ] = None,
    price: PricesOption = None,
    agent: AgentOption = None,
    tags: TagOption = None,
    since: TimeOption = None,
    before: TimeOption = None,
    as_json: JsonOption = False,
    setting: StoreOption = None,
) -> None:
    """Add up what the runs cost, by agent, model, day or tag."""
    async with opened(setting) as store:
        found = await control.costs(
            store,
            by=[name.strip() for names in by or ["agent"] for name in names.split(",")],
            prices=parse_prices(price),
            agent=agent,
            tags=_tags(tags),
            since=_time("--since", since),
            before=_time("--before", before),
        )
    out = Terminal()
    if as_json:
        print_json(found)
    elif not found:
        out.line(f"There are no model replies to count in {store.location}.")
    else:
        groups = [name.removeprefix("tag:").upper() for name in found[0].group]
        out.table([*groups, "RUNS", "REPLIES", "INPUT", "OUTPUT", "COST"], [*map(_cost_row, found)])
        if unpriced := sum(each.unpriced for each in found):
            out.line(
                f"Replies with no cost: {unpriced:,}. Their tokens were not measured, or their "
                "model's price is unknown: give --price, or install the prices extra."
            )


def prune(
    before: Annotated[str, typer.Option(metavar="TIME", help=_TIME)],
    agent: AgentOption = None,
    tags: TagOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    setting: StoreOption = None,
) -> None:
    """Remove for good the finished runs that were last updated before a time."""
    wanted, cutoff = _tags(tags), _parse_time("--before", before)

    async def count() -> tuple[int, str]:
        async with opened(setting) as store:
            old = await control.runs(
                store, status=Status.FINISHED, agent=agent, tags=wanted, before=cutoff
            )
        return len(old), store.location

    async def remove() -> int:
        async with opened(setting) as store:
            return len(await control.prune(store, before=cutoff, agent=agent, tags=wanted))

    number, location = asyncio.run(count())
    if number and not yes:
        confirm(f"{_finished_runs(number)} from {location}")
    Terminal().line(f"Deleted {_finished_runs(number and asyncio.run(remove()))}.")


def _finished_runs(number: int) -> str:
    return f"{number:,} finished run{'' if number == 1 else 's'}"


def _run_row(run: control.RunSummary) -> list[tuple[str, str]]:
    return [
        (run.run_id, ""),
        (run.agent, ""),
        (run.status.value, STATUS_STYLES[run.status]),
        (f"{run.updated_at:%Y-%m-%d %H:%M:%S} UTC", "dim"),
        (" ".join(f"{name}={value}" for name, value in run.tags.items()), ""),
    ]


def _cost_row(row: control.Spending) -> list[tuple[str, str]]:
    cost = f"{row.known_cost:,.4f}"
    if row.unpriced:
        cost = "unknown" if row.unpriced == row.replies else f"at least {cost}"
    about = "~" if row.usage.estimated else ""
    tokens = [row.usage.input, row.usage.output]
    cells = [
        *("(none)" if value is None else value for value in row.group.values()),
        f"{row.runs:,}",
        f"{row.replies:,}",
        *("unmeasured" if count is None else f"{about}{count:,}" for count in tokens),
        cost,
    ]
    return [(cell, "") for cell in cells]


def _tags(texts: list[str] | None) -> dict[str, str]:
    tags: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise CommandError(f"--tag is {text!r}. Write it as NAME=VALUE, as in customer=42.")
        if tags.setdefault(name, value) != value:
            raise CommandError(f"--tag names {name!r} twice, and a run has one value for it.")
    return tags


def _time(flag: str, text: str | None) -> datetime | None:
    return None if text is None else _parse_time(flag, text)


def _parse_time(flag: str, text: str) -> datetime:
    try:
        if age := re.fullmatch(r"(\d+) ?([hdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        moment = datetime.fromisoformat(text.strip().replace(" UTC", "Z"))
    except (ValueError, OverflowError):
        raise CommandError(
            f"{flag} is {text!r}. Give a date such as 2026-03-01, a time such as "
            "2026-03-01T14:30, or an age such as 12h, 30d or 8w."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
