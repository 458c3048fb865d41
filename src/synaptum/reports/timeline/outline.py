"""Walking a run, from its first task to its last step."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from synaptum.journal.run_state import RunState, Steering
from synaptum.reports.timeline.changes import Changes
from synaptum.reports.timeline.describe import describe
from synaptum.reports.timeline.entries import Entry, Imported, Queued, Source
from synaptum.reports.timeline.wording import Wording
from synaptum.values.steps import DelegateStep, FinalStep, ModelStep, Step

_LONGEST_SUMMARY = 200


class _Item(NamedTuple):
    source: Source
    name: str
    at: datetime | None
    is_rewound: bool = False


def timeline(run: RunState, say: Wording) -> Iterator[Entry]:
    """An entry for each message, each attempt at a model turn, and each other step, in order.

    A sub-agent's steps come right after the step that delegated to it.

    Args:
        run: A run, as a store loads it.
        say: The language of the entries.
    """
    return _entries(run, say, (), all_rewound=False)


def _entries(
    run: RunState, say: Wording, path: tuple[str, ...], *, all_rewound: bool
) -> Iterator[Entry]:
    met = Counter[str]()
    changes = defaultdict[str, Changes](Changes)
    for source, name, at, is_rewound in _items(run, is_child=bool(path)):
        step_id, change = source.step_id if isinstance(source, Step) else "", None
        if isinstance(source, ModelStep):
            # A summary's request stands apart: the next turn continues the turn before it.
            change = changes[step_id if source.summary else ""].next(source.request)
        said = describe(source, run, change, say)
        met[name] += 1
        entry = Entry(
            key="-".join((*path, name, str(met[name]))),
            run=run,
            path=path,
            step_id=step_id,
            source=source,
            at=at,
            kind=said.kind,
            summary=_one_line(said.summary),
            note=said.note,
            tone=said.tone,
            blocks=tuple(said.blocks),
            change=change,
            is_rewound=is_rewound or all_rewound,
        )
        yield entry
        if isinstance(source, DelegateStep) and (child := run.children.get(step_id)):
            yield from _entries(child, say, (*path, step_id), all_rewound=entry.is_rewound)


def _items(run: RunState, *, is_child: bool) -> Iterator[_Item]:
    """A child's task and answer are left out: they are its delegate step's brief and result."""
    if run.imported:
        yield _Item(Imported(run.imported), "history", None)
    for task in run.tasks:
        is_rewound = task.rewound_by is not None
        if not is_child:
            yield _Item(task, "task", task.started_at, is_rewound)
        for each in task.in_order():
            if not (is_child and isinstance(each, FinalStep)):
                name = "steering" if isinstance(each, Steering) else each.step_id
                yield _Item(each, name, each.at, is_rewound)
    # Named after the task that it will be, so that its key stays as the queue moves up.
    for number, (message, message_id) in enumerate(run.queued, len(run.tasks) + 1):
        yield _Item(Queued(message, message_id), f"queued-{number}", None)


def _one_line(text: str) -> str:
    start = " ".join(text[:_LONGEST_SUMMARY].split())
    return start + ("..." if len(text) > _LONGEST_SUMMARY else "")
