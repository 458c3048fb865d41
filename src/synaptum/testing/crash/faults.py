"""What a trial may not have done. Causes come before their symptoms: the first fault is shown."""

from __future__ import annotations

from collections.abc import Iterator

from synaptum import DelegateStep, ToolStep
from synaptum.testing.common import Place
from synaptum.testing.crash.trial import Trial
from synaptum.testing.crash.witness import Invoked
from synaptum.testing.difference import Comparison


def broken_promises(trial: Trial) -> Iterator[str]:
    """The faults that show in a trial by itself."""
    yield from _recorded_work(trial)
    for place, calls in trial.seen.invoked.items():
        yield from _repeats(place, calls)
    for place, step in trial.journals[-1].items():
        if isinstance(step, (ToolStep, DelegateStep)):
            yield from _false_result(place, step, trial.seen.invoked.get(place, []))


def departures(trial: Trial, clean: Trial, comparison: Comparison) -> Iterator[str]:
    """The ways in which a trial went otherwise than the run with no crash."""
    # Every run has keys of its own, and tools tend to quote them.
    keys = {calls[0].key for each in (clean, trial) for calls in each.seen.invoked.values()}
    labels = ("with no crash", "after the crash" if trial.crashes else "with no crash, again")
    for place, attempts in trial.seen.asked.items():
        expected = clean.seen.asked.get(place)
        if not expected:
            yield f"The model was asked for {place}, which the run with no crash does not have."
            continue
        for asked in attempts:
            # A step has several requests if it overflows, or falls back on another model.
            diffs = [
                comparison.difference(e.request, asked.request, labels, keys) for e in expected
            ]
            if all(diffs):
                yield f"The request of {place} differs.\n\n{diffs[0]}"
    for place in sorted(clean.seen.asked.keys() - trial.seen.asked.keys()):
        yield f"The model was never asked for {place}, which the run with no crash has."
    for place, tool in sorted(clean.approvals.items() ^ trial.approvals.items()):
        how = "no longer waited" if place in clean.approvals else "only now waited"
        yield f"{tool} {how} for approval in {place}. Does a policy keep something in memory?"


def _recorded_work(trial: Trial) -> Iterator[str]:
    for life, journal in enumerate(trial.journals[:-1]):
        for place, step in journal.items():
            if any(each.life > life for each in trial.seen.asked.get(place, [])):
                yield f"The model was asked again for {place}, whose answer was recorded."
            if any(each.life > life for each in trial.seen.invoked.get(place, [])):
                yield f"The tool of {place} ran again, though its result was recorded."
            if trial.journals[-1].get(place) != step:
                yield f"The recorded outcome of {place} was lost or changed."


def _repeats(place: Place, calls: list[Invoked]) -> Iterator[str]:
    first = calls[0]
    effects = sum(call.took_effect for call in calls)
    if effects > 1 and not first.idempotent:
        hooked = first.tool.reconcile is not None
        why = " Its reconcile hook said NotHappened() of an effect that had happened."
        yield f"{first.name} had its effect {effects} times in {place}.{why if hooked else ''}"
    if len({call.key for call in calls}) > 1:
        yield f"{first.name} was repeated with another idempotency key in {place}."


def _false_result(
    place: Place, step: ToolStep | DelegateStep, calls: list[Invoked]
) -> Iterator[str]:
    name, recorded = step.call.name, step.result
    if recorded is None:
        return
    if step.settled_by == "reconcile":
        if not recorded.is_error and not any(call.took_effect or call.doubt for call in calls):
            yield (
                f"{name} never had its effect in {place}. Its reconcile hook said Happened(...) "
                "of an effect that had not happened."
            )
    elif calls and (returned := calls[-1].result) and returned.content != recorded.content:
        yield (
            f"The result of {name} in {place} was lost: it returned {returned.text[:200]!r}, and "
            f"the journal has {recorded.text[:200]!r}."
        )
