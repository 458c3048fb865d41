"""What a trial may not have done. Causes come before their symptoms: the first fault is shown."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from synaptum import DelegateStep, FinalStep, Risk, ToolStep
from synaptum.testing.common import Place
from synaptum.testing.crash.trial import Trial
from synaptum.testing.crash.witness import Asked, Invoked
from synaptum.testing.difference import Comparison, Fields


def broken_promises(trial: Trial) -> Iterator[str]:
    """The faults that show in a trial by itself."""
    yield from _recorded_work(trial)
    for place, calls in trial.seen.invoked.items():
        yield from _repeats(place, calls)
    for place, step in trial.journals[-1].items():
        if isinstance(step, (ToolStep, DelegateStep)):
            yield from _false_result(place, step, trial.seen.invoked.get(place, []))
        if place in trial.people.answered and not getattr(step, "answered_by", None):
            yield f"The answer to the wait in {place} was lost."


def departures(trial: Trial, clean: Trial, comparison: Comparison) -> Iterator[str]:
    """The ways in which a trial went otherwise than the run with no crash."""
    # Every run has keys of its own, and tools tend to quote them.
    keys = {calls[0].key for each in (clean, trial) for calls in each.seen.invoked.values()}
    after = "after the fault" if trial.seen.mishap else "after the crash"
    labels = ("with no crash", "with no crash, again" if trial.is_clean else after)
    yield from _requests(trial, clean, comparison, labels, keys)
    before, now = _approvals(clean), _approvals(trial)
    for place, tool in sorted((before - now) + (now - before)):
        how = "no longer waited" if before[place, tool] > now[place, tool] else "only now waited"
        yield f"{tool} {how} for approval in {place}. Does a policy keep something in memory?"
    if diff := comparison.unordered_difference(_code(clean), _code(trial), labels, keys):
        yield f"A workflow's calls or its answer differ.\n\n{diff}"


def _requests(
    trial: Trial, clean: Trial, comparison: Comparison, labels: tuple[str, str], keys: set[str]
) -> Iterator[str]:
    known: defaultdict[Place, list[Asked]] = defaultdict(list)
    in_clean, in_trial = _unnumbered(clean), _unnumbered(trial)
    for place, attempts in clean.seen.asked.items():
        known[in_clean(place)] += attempts
    for place, attempts in trial.seen.asked.items():
        expected = known.get(in_trial(place))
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
    for place in sorted(known.keys() - map(in_trial, trial.seen.asked)):
        yield f"The model was never asked for {place}, which the run with no crash has."


def _unnumbered(trial: Trial) -> Callable[[Place], Place]:
    """A workflow's branches take their step numbers in an order that a crash may change."""
    workflows = {run.run_id for run in trial.runs if run.is_workflow}

    def unnumbered(place: Place) -> Place:
        path = [*place.run_id.split("/"), place.step_id]
        shown = ["*" if "/".join(path[:i]) in workflows else part for i, part in enumerate(path)]
        return Place("/".join(shown[:-1]), shown[-1])

    return unnumbered


def _approvals(trial: Trial) -> Counter[tuple[Place, str]]:
    unnumbered = _unnumbered(trial)
    return Counter((unnumbered(place), tool) for place, tool in trial.people.approvals.items())


def _code(trial: Trial) -> Fields:
    """What the workflows did, since they make no requests that would show it."""
    for run in (run for run in trial.runs if run.is_workflow):
        for step in run.steps:
            if isinstance(step, (ToolStep, DelegateStep)):
                arguments = json.dumps(step.call.arguments, ensure_ascii=False)
                yield f"{run.agent} calls {step.call.name}", arguments
            elif isinstance(step, FinalStep):
                yield f"{run.agent} returns", step.output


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
    writes = calls and calls[0].tool.risk is not Risk.READ
    if writes and recorded.is_error and any(c.took_effect and not c.tool.remote for c in calls):
        yield (
            f"{name} had its effect in {place}, but was reported as failed: "
            f"{recorded.text[:200]!r}. A model that insists would have the effect twice."
        )
    elif step.settled_by == "reconcile":
        if not recorded.is_error and not any(call.took_effect or call.doubt for call in calls):
            yield (
                f"{name} never had its effect in {place}. Its reconcile hook said Happened(...) "
                "of an effect that had not happened."
            )
    elif calls and (returned := calls[-1].result) and getattr(step, "waits_for", None) is None:
        if any(call.result and call.result.content == recorded.content for call in calls):
            return
        yield (
            f"The result of {name} in {place} was lost: it returned {returned.text[:200]!r}, and "
            f"the journal has {recorded.text[:200]!r}."
        )
