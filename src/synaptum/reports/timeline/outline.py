"""Walking a run, from its first task to its last step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from synaptum.journal.run_state import RunState, TaskState
from synaptum.reports.timeline.changes import Changes
from synaptum.reports.timeline.describe import describe
from synaptum.reports.timeline.entries import Entry
from synaptum.reports.timeline.wording import Wording
from synaptum.values.steps import AnyStep, ModelStep

_LONGEST_SUMMARY = 200


def timeline(run: RunState, say: Wording) -> Iterator[Entry]:
    """An entry for each task, each attempt at a model turn, and each other step, in order."""
    changes, met = Changes(), Counter[str]()
    for source, step_id in _sources(run):
        change = changes.next(source.request) if isinstance(source, ModelStep) else None
        said = describe(source, run, change, say)
        name = step_id or "task"
        met[name] += 1
        yield Entry(
            key=f"{name}-{met[name]}",
            step_id=step_id,
            source=source,
            at=source.started_at if isinstance(source, TaskState) else source.at,
            kind=said.kind,
            summary=_one_line(said.summary),
            note=said.note,
            tone=said.tone,
            blocks=tuple(said.blocks),
            change=change,
        )


def _sources(run: RunState) -> Iterator[tuple[TaskState | AnyStep, str]]:
    for task in run.tasks:
        yield task, ""
        yield from ((step, step.step_id) for step in task.steps)


def _one_line(text: str) -> str:
    start = " ".join(text[:_LONGEST_SUMMARY].split())
    return start + ("..." if len(text) > _LONGEST_SUMMARY else "")
