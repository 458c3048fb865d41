"""The figures of a stored run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import Literal

from synaptum.context.prefix import prefix_changes
from synaptum.context.size import CHARS_PER_TOKEN, message_chars, part_chars, prefix_chars
from synaptum.journal.run_state import RunState
from synaptum.journal.state import Attempt, Turn
from synaptum.reports.costs import wording
from synaptum.tools.built_in import CALL_TOOL
from synaptum.values.language import say
from synaptum.values.messages import Role
from synaptum.values.prices import Prices, cost_of
from synaptum.values.requests import Request
from synaptum.values.usage import Usage

Cause = Literal["instructions", "tools", "model", "settings", "compaction", "history"]
_CAUSES: dict[str, Cause] = {"system": "instructions", "tools": "tools", "model": "model"}


@dataclass(frozen=True)
class TurnCost:
    """One reply: the characters of its request, its usage, and its cost in money if known."""

    step_id: str
    chars: int
    usage: Usage
    cost: Decimal | None
    summary: bool


@dataclass(frozen=True)
class CacheBreak:
    """A request that could not reuse all of the one before.

    Attributes:
        cause: `"history"` is a fall in measured cache hits that the journal does not explain: a
            gateway edited the messages, or the provider's cache expired.
        tokens: An estimate of the tokens that were paid for again.
        cost: What that came to above reading them from the cache, if prices are known.
    """

    step_id: str
    cause: Cause
    change: str
    tokens: int
    cost: Decimal | None


@dataclass(frozen=True, kw_only=True)
class Economy:
    """The figures of a run. What was not measured, or has no known price, is `None`.

    Attributes:
        turns: How many replies the model gave on the task.
        usage: The sum for the run and its sub-agents.
        cost: That usage in money.
        cache_ratio: The share of the input that was served from a cache, from 0 to 1.
        growth: How many more input tokens each turn had than the one before, on average.
        rows: One for each reply, summaries included.
        context: The characters of the last request: by tool for results, and otherwise under
            `(instructions)`, `(tool definitions)`, `(user)` and `(model)`.
        failed_attempts: The step id and the error of each call that gave no reply. What a provider
            charged for them is unknown.
        children: The figures of each sub-agent's run.
    """

    run_id: str
    agent: str
    turns: int
    usage: Usage
    cost: Decimal | None
    cache_ratio: float | None
    growth: float | None
    rows: tuple[TurnCost, ...]
    context: dict[str, int]
    cache_breaks: tuple[CacheBreak, ...]
    failed_attempts: tuple[tuple[str, str], ...]
    children: tuple[Economy, ...]

    @property
    def prefix_rewrites(self) -> tuple[CacheBreak, ...]:
        """The cache breaks that come from a change before the messages."""
        return tuple(b for b in self.cache_breaks if b.cause not in ("compaction", "history"))

    def report(self) -> str:
        """The main figures in a few lines, in the language of SYNAPTUM_LANG."""
        return wording.short(self)

    def details(self) -> str:
        """The report, followed by every turn, the context's make-up and each cache break."""
        return wording.long(self)


def economy(state: RunState, *, prices: Prices = None) -> Economy:
    """Work out what a stored run cost: `economy(await store.load(run_id)).report()`.

    Args:
        prices: A `Price`, or one for each model's name. By default, those that the `prices` extra
            knows, in US dollars.
    """
    steps = [step for step in state._state.steps if isinstance(step, Turn)]
    rows = tuple(_row(turn, prices) for turn in steps if turn.response)
    turns = [turn for turn in steps if turn.response and not turn.summary]
    children = tuple(economy(child, prices=prices) for child in state.children.values())
    usage, costs = state.usage, [each.cost for each in rows] + [each.cost for each in children]
    is_measured = usage.input and usage.cache_read is not None
    return Economy(
        run_id=state.run_id,
        agent=state.agent,
        turns=len(turns),
        usage=usage,
        cost=None if None in costs else sum(filter(None, costs), Decimal()),
        cache_ratio=(usage.cache_read or 0) / (usage.input or 1) if is_measured else None,
        growth=_growth([row.usage.input for row in rows if not row.summary]),
        rows=rows,
        context=_context(turns[-1]) if turns else {},
        cache_breaks=tuple(_breaks(turns, prices)),
        failed_attempts=tuple(_failures(steps)),
        children=children,
    )


def _usage(turn: Turn) -> Usage:
    return turn.response.usage if turn.response else Usage()


def _model(turn: Turn) -> str | None:
    return turn.attempts[-1].prefix.model or (turn.response.model if turn.response else None)


def _row(turn: Turn, prices: Prices) -> TurnCost:
    sent, usage = turn.attempts[-1], _usage(turn)
    chars, cost = prefix_chars(sent.prefix) + sent.chars, cost_of(usage, _model(turn), prices)
    return TurnCost(turn.id, chars, usage, cost, turn.summary is not None)


def _growth(inputs: Sequence[int | None]) -> float | None:
    if len(inputs) < 2 or inputs[0] is None or inputs[-1] is None:
        return None
    return (inputs[-1] - inputs[0]) / (len(inputs) - 1)


def _context(turn: Turn) -> dict[str, int]:
    sent = turn.attempts[-1]
    sizes = Counter({"(instructions)": len(sent.prefix.system or "")})
    sizes["(tool definitions)"] = prefix_chars(Request(tools=sent.prefix.tools))
    messages = sent.request().messages
    for index, message in reversed(list(enumerate(messages))):
        for call, result in zip(messages[index - 1].calls, message.results, strict=False):
            meant = call.arguments.get("name") if call.name == CALL_TOOL else None
            sizes[str(meant or call.name)] += part_chars(result)
        if message.role is not Role.TOOL:
            sizes["(user)" if message.role is Role.USER else "(model)"] += message_chars(message)
    return {name: size for name, size in sizes.most_common() if size}


def _breaks(turns: Sequence[Turn], prices: Prices) -> Iterator[CacheBreak]:
    has_cache = False
    for last, turn in pairwise(turns):
        before, now = last.attempts[-1], turn.attempts[-1]
        has_cache = has_cache or bool(_usage(last).cache_read)
        if found := _known_break(before, now):
            cause, change, kept = found
            lost = _paid_again(last, turn, kept)
        elif has_cache and (lost := _missed(_usage(last), _usage(turn))):
            cause, change = "history", wording.unexplained_break()
        else:
            continue
        missed, hit = (
            cost_of(usage, _model(turn), prices)
            for usage in (Usage(lost, 0, 0, lost), Usage(lost, 0, lost, 0))
        )
        extra = None if missed is None or hit is None else missed - hit
        yield CacheBreak(turn.id, cause, change, lost, extra)


def _known_break(before: Attempt, now: Attempt) -> tuple[Cause, str, int] | None:
    """The cause, the change in words, and the characters that a cache could still serve."""
    if changes := prefix_changes(before.prefix, now.prefix):
        parts = [change.part for change in changes]
        first = next((part for part in ("model", "tools", "system") if part in parts), "")
        kept = prefix_chars(Request(tools=now.prefix.tools)) if first in ("system", "") else 0
        words = "; ".join(say(change.english, change.spanish) for change in changes)
        return _CAUSES.get(first, "settings"), words, kept
    if now.is_edited:
        return "compaction", wording.compaction_break(), prefix_chars(now.prefix) + now.intact
    return None


def _paid_again(last: Turn, turn: Turn, kept: int) -> int:
    """Measured counts come first: servers differ in how they order a request."""
    now, usage = turn.attempts[-1], _usage(turn)
    total = prefix_chars(now.prefix) + now.chars
    per_char = (usage.input or total / CHARS_PER_TOKEN) / max(total, 1)
    resent = (None if now.is_edited else _usage(last).input) or (total - _new_chars(now)) * per_char
    cached = kept * per_char if usage.cache_read is None else usage.cache_read
    return max(round(resent - cached), 0)


def _new_chars(attempt: Attempt) -> int:
    """The last reply and what came after it, which no cache could have had."""
    size = 0
    for message in reversed(attempt.request().messages):
        size += message_chars(message)
        if message.role is Role.ASSISTANT:
            break
    return size


def _missed(before: Usage, now: Usage) -> int:
    """Caches work in blocks and never serve quite all, so only a fall in what they serve counts."""
    if before.input is None or before.cache_read is None or now.cache_read is None:
        return 0
    has_fallen = now.cache_read < 0.8 * before.cache_read or not now.cache_read
    return max(before.input - now.cache_read, 0) if has_fallen else 0


def _failures(turns: Sequence[Turn]) -> Iterator[tuple[str, str]]:
    for turn in turns:
        for attempt in turn.attempts[:-1] if turn.response else turn.attempts:
            yield turn.id, attempt.error or say("no outcome", "sin resultado")
