"""What a stored run would have cost under other settings. No model is called."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from synaptum.context.cap import apply_cut, plan_cut
from synaptum.context.compaction import Compaction, next_edit, room_for_history
from synaptum.context.edits import Summary
from synaptum.context.history import History
from synaptum.context.size import message_chars, prefix_chars
from synaptum.journal.run_state import RunState
from synaptum.journal.state import Call, State, Turn
from synaptum.reports.costs.wording import money, table
from synaptum.tools.built_in import recall_tool
from synaptum.values.language import number, say
from synaptum.values.limits import Limits
from synaptum.values.messages import Message, Role
from synaptum.values.prices import Prices, cost_of
from synaptum.values.requests import Request
from synaptum.values.usage import Usage

# A request: its model, then in characters its size, its cached part, and the reply's size.
_Sent = tuple[str | None, int, int, int]


@dataclass(frozen=True)
class Estimate:
    """A run's input under a perfect prefix cache.

    Attributes:
        input: All the tokens sent.
        largest: Those of the largest request.
        weighted: The tokens sent, each weighted by the cache's read or write price.
        cost: Input and output in money, if prices are known.
    """

    input: int
    largest: int
    weighted: int
    cost: Decimal | None


@dataclass(frozen=True)
class WhatIf:
    """A run as it went and as it might have gone, both estimated in the same way."""

    run_id: str
    actual: Estimate
    alternative: Estimate

    def report(self) -> str:
        """The two side by side, in the language of SYNAPTUM_LANG."""
        a, b = self.actual, self.alternative
        rows = [
            ["", say("as it ran", "tal como fue"), say("what if", "con el cambio"), ""],
            _compared(say("input tokens", "tokens de entrada"), a.input, b.input),
            _compared(say("largest request", "petición más larga"), a.largest, b.largest),
            _compared(
                say("weighted by cache price", "ponderados por la caché"), a.weighted, b.weighted
            ),
            [say("cost", "coste"), money(a.cost), money(b.cost), _change(a.cost, b.cost)],
        ]
        title = say(
            f"Run {self.run_id} · an estimate, if the model had given the same replies",
            f"Run {self.run_id} · una estimación, si el modelo hubiera respondido lo mismo",
        )
        return "\n  ".join([title, *(line.rstrip() for line in table(rows))])


def what_if(
    state: RunState,
    *,
    max_tool_chars: int | None = Limits.max_tool_chars,
    compaction: Compaction | None = None,
    prices: Prices = None,
) -> WhatIf:
    """Estimate what a run would have cost if its agent, and its sub-agents, had had these settings.

    The replies are taken to be the same, though a model that saw less might have asked for more.

    Args:
        prices: As for `economy`.
    """
    Limits(max_tool_chars=max_tool_chars)
    states, weights = list(_tree(state)), compaction or Compaction()
    actual = [_usage(each, sent) for each in states for sent in _as_it_ran(each)]
    other = [_usage(s, sent) for s in states for sent in _again(s, max_tool_chars, compaction)]
    return WhatIf(
        state.run_id, _estimate(actual, weights, prices), _estimate(other, weights, prices)
    )


def _tree(run: RunState) -> Iterator[State]:
    yield run._state
    for child in run.children.values():
        yield from _tree(child)


def _as_it_ran(state: State) -> Iterator[_Sent]:
    last = None
    for turn in state.steps:
        if isinstance(turn, Turn) and turn.response:
            sent = turn.attempts[-1]
            fixed = prefix_chars(sent.prefix)
            cached = fixed + sent.intact if sent.prefix == last else 0
            yield (
                sent.prefix.model,
                fixed + sent.chars,
                cached,
                message_chars(turn.response.message),
            )
            last = last if turn.summary else sent.prefix


def _again(state: State, cap: int | None, compaction: Compaction | None) -> Iterator[_Sent]:
    """Put the stored replies and whole results through the engine's own planner."""
    history, last = History(), None
    marks: dict[int, int] = {}
    for message in state.imported:
        history.add(message)
    for task in state.tasks:
        if task.number and (rewind := state.tasks[task.number - 1].rewound):
            history = history.as_of(marks[rewind.task])
        marks[task.number] = len(history.log)
        history.add_task(Message(Role.USER, task.content))
        for turn in task.steps:
            if not (isinstance(turn, Turn) and turn.response and not turn.summary):
                continue
            prefix = turn.attempts[-1].prefix
            fixed = _fixed_chars(prefix, compaction)
            yield from _fit(history, prefix, fixed, compaction, state.chars_per_token)
            cached = fixed + history.intact if prefix == last else 0
            reply, last = turn.response.message, prefix
            yield prefix.model, fixed + history.chars, cached, message_chars(reply)
            history.add_reply(reply)
            calls = state.steps[turn.number + 1 : turn.number + 1 + len(reply.calls)]
            _add_results(history, [call for call in calls if isinstance(call, Call)], cap)


def _fixed_chars(prefix: Request, compaction: Compaction | None) -> int:
    others = [each for each in prefix.tools if each.name != "recall"]
    tools = [*others, recall_tool()] if compaction else prefix.tools
    return prefix_chars(Request(system=prefix.system, tools=tools))


def _fit(
    history: History, prefix: Request, fixed: int, compaction: Compaction | None, ratio: float
) -> Iterator[_Sent]:
    room = None
    if compaction and compaction.window:
        room = room_for_history(compaction.window, prefix.sampling.max_tokens, fixed, ratio)
    while edit := next_edit(history, compaction, room, recall=True):
        if isinstance(edit, Summary):
            size = len(edit.instructions) + message_chars(history.transcript(edit))
            yield prefix.model, size, 0, edit.max_chars
            history.summarise(edit, "." * edit.max_chars)
        else:
            history.edit(edit)


def _add_results(history: History, calls: list[Call], cap: int | None) -> None:
    if wholes := [(call.id, call.result) for call in calls if call.result]:
        history.add_results(
            [(id, whole, apply_cut(whole, plan_cut(len(whole.text), cap))) for id, whole in wholes]
        )


def _usage(state: State, sent: _Sent) -> tuple[str | None, Usage]:
    size, cached, reply = (round(chars / state.chars_per_token) for chars in sent[1:])
    return sent[0], Usage(size, reply, cached, size - cached, estimated=True)


def _estimate(
    calls: list[tuple[str | None, Usage]], weights: Compaction, prices: Prices
) -> Estimate:
    sizes = [usage.input or 0 for _, usage in calls]
    cached = sum(usage.cache_read or 0 for _, usage in calls)
    weighted = cached * weights.read_price + (sum(sizes) - cached) * weights.write_price
    costs = [cost_of(usage, model, prices) for model, usage in calls]
    cost = None if None in costs else sum(filter(None, costs), Decimal())
    return Estimate(sum(sizes), max(sizes, default=0), round(weighted), cost)


def _compared(label: str, before: int, after: int) -> list[str]:
    return [label, number(before), number(after), _change(before, after)]


def _change(before: Decimal | int | None, after: Decimal | int | None) -> str:
    return f"{after / before - 1:+.0%}" if before and after is not None else ""
