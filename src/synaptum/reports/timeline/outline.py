"""Walking a run, from its first task to its last step."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from synaptum.journal.run_state import RunState, TaskState
from synaptum.reports.timeline.changes import Changes
from synaptum.reports.timeline.describe import describe
from synaptum.reports.timeline.entries import Entry
from synaptum.reports.timeline.wording import Wording
from synaptum.values.steps import AnyStep, DelegateStep, FinalStep, ModelStep

_LONGEST_SUMMARY = 200


def timeline(run: RunState, say: Wording, path: tuple[str, ...] = ()) -> Iterator[Entry]:
    """An entry for each task, each attempt at a model turn, and each other step, in order.

    A sub-agent's steps come right after the step that delegated to it.
    """
    met = Counter[str]()
    changes = defaultdict[str, Changes](Changes)
    for source, step_id in _sources(run, is_child=bool(path)):
        change = None
        if isinstance(source, ModelStep):
            # A summary's request stands apart: the next turn continues the turn before it.
            change = changes[step_id if source.summary else ""].next(source.request)
        said = describe(source, run, change, say)
        name = "-".join((*path, step_id or "task"))
        met[name] += 1
        yield Entry(
            key=f"{name}-{met[name]}",
            run=run,
            path=path,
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
        if isinstance(source, DelegateStep) and step_id in run.children:
            yield from timeline(run.children[step_id], say, (*path, step_id))


def _sources(run: RunState, *, is_child: bool) -> Iterator[tuple[TaskState | AnyStep, str]]:
    """A child's task and answer are left out: they are its delegate step's brief and result."""
    for task in run.tasks:
        if not is_child:
            yield task, ""
        for step in task.steps:
            if not (is_child and isinstance(step, FinalStep)):
                yield step, step.step_id


def _one_line(text: str) -> str:
    start = " ".join(text[:_LONGEST_SUMMARY].split())
    return start + ("..." if len(text) > _LONGEST_SUMMARY else "")
