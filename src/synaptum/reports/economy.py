"""What a run's context cost, and why."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from synaptum.context.prefix import describe_prefix_change
from synaptum.journal.run_state import RunState
from synaptum.journal.state import Turn
from synaptum.values.language import number, say
from synaptum.values.usage import Usage


@dataclass(frozen=True)
class PrefixRewrite:
    """A model step whose prefix differed from the one before, and so could use no cache."""

    step_id: str
    change: str


@dataclass(frozen=True, kw_only=True)
class Economy:
    """The figures of a run. Those that its provider did not measure are `None`.

    Attributes:
        turns: How many replies the model gave.
        cache_ratio: The share of the input that was served from a cache, from 0 to 1.
        growth: How many more input tokens each turn had than the one before, on average.
    """

    run_id: str
    turns: int
    usage: Usage
    cache_ratio: float | None
    growth: float | None
    prefix_rewrites: tuple[PrefixRewrite, ...]

    def report(self) -> str:
        """The figures in a few lines, in the language of SYNAPTUM_LANG."""
        turns = say("turn", "turno") + ("" if self.turns == 1 else "s")
        rows = [
            _row(say("cache", "caché"), self._cache()),
            _row(say("growth", "crecimiento"), self._growth()),
            *self._prefix(),
            _row("total", self._total()),
        ]
        return "\n  ".join([f"Run {self.run_id} · {number(self.turns)} {turns}", *rows])

    def _cache(self) -> str:
        if self.cache_ratio is None:
            return _unmeasured()
        share = f"{self.cache_ratio:.0%}"
        return say(
            f"{share} of the input served from cache", f"{share} de la entrada servida de caché"
        )

    def _growth(self) -> str:
        if self.growth is None:
            return (
                _unmeasured() if self.turns > 1 else say("needs two turns", "necesita dos turnos")
            )
        tokens = number(round(self.growth), "+,")
        return say(f"{tokens} input tokens per turn", f"{tokens} tokens de entrada por turno")

    def _prefix(self) -> list[str]:
        count = len(self.prefix_rewrites)
        if not count:
            stable = say("stable for the whole run", "estable durante todo el run")
            return [_row(say("prefix", "prefijo"), stable)]
        times = "once" if count == 1 else f"{count} times"
        warning = say(
            f"⚠ prefix rewritten {times} — each rewrite throws away all the cache after it",
            f"⚠ prefijo reescrito {count} vez/veces — cada una tira toda la caché posterior",
        )
        return [warning, *(f"    · {each.step_id}: {each.change}" for each in self.prefix_rewrites)]

    def _total(self) -> str:
        counts = {
            say("input", "entrada"): self.usage.input,
            say("output", "salida"): self.usage.output,
            say("cache", "caché"): self.usage.cache_read,
        }
        text = " ".join(
            f"{name}={_unmeasured() if count is None else number(count)}"
            for name, count in counts.items()
        )
        return text + (say(" (estimated)", " (estimado)") if self.usage.estimated else "")


def economy(state: RunState) -> Economy:
    """Work out what a stored run cost: `economy(await store.load(run_id)).report()`."""
    steps = [step for task in state._state.tasks for step in task.steps]
    turns = [step for step in steps if isinstance(step, Turn) and step.response]
    inputs = [turn.response.usage.input for turn in turns if turn.response]
    usage, growth = state.usage, None
    if len(inputs) > 1 and inputs[0] is not None and inputs[-1] is not None:
        growth = (inputs[-1] - inputs[0]) / (len(inputs) - 1)
    measured = usage.input and usage.cache_read is not None
    return Economy(
        run_id=state.run_id,
        turns=len(turns),
        usage=usage,
        cache_ratio=(usage.cache_read or 0) / (usage.input or 1) if measured else None,
        growth=growth,
        prefix_rewrites=tuple(
            PrefixRewrite(turn.id, change)
            for last, turn in pairwise(turns)
            if (
                change := describe_prefix_change(last.attempts[-1].prefix, turn.attempts[-1].prefix)
            )
        ),
    )


def _row(label: str, text: str) -> str:
    return f"{label:<13}{text}"


def _unmeasured() -> str:
    return say("unmeasured", "sin medir")
