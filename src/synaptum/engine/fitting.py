"""Making the history fit before a model is asked."""

from __future__ import annotations

from synaptum.context.compaction import aim_at, next_edit, room_for_history
from synaptum.context.edits import Summary
from synaptum.context.size import prefix_chars, tokens
from synaptum.engine.job import Job
from synaptum.journal.records import Compacted, Record
from synaptum.values.errors import ContextOverflow
from synaptum.values.requests import Request

# Each overflow halves the history, so this many bring it to 3% of what first failed.
_MOST_OVERFLOWS = 5


async def fit(job: Job, prefix: Request) -> Summary | None:
    """Journal each edit that is due. Returns the summary to ask for, if that is what comes next."""
    history, compaction, room = job.state.history, job.agent.compaction, None
    if compaction is None and history.aim is None:
        return None
    if compaction and compaction.window:
        reply, ratio = prefix.sampling.max_tokens, job.state.chars_per_token
        room = room_for_history(compaction.window, reply, prefix_chars(prefix), ratio)
    while edit := next_edit(history, compaction, room, job.agent.recall):
        if isinstance(edit, Summary):
            return edit
        await job.owner.write(Compacted(edit))
    if job.state.overflows and history.aim and history.chars >= history.aim[1]:
        raise _does_not_fit(job, prefix, _last_error(job))
    if compaction and compaction.window and _tokens(job, prefix) > compaction.window:
        raise _does_not_fit(job, prefix, f"Compaction.window is {compaction.window:,} tokens.")
    return None


def after_overflow(job: Job) -> list[Record]:
    """What to journal with an overflow, so that the next attempt is smaller. Nothing: give up."""
    history = job.state.history
    if job.state.overflows >= _MOST_OVERFLOWS:
        return []
    size = min(history.chars, history.aim[0]) if history.aim else history.chars
    return [Compacted(aim_at(history, size, 0.5))]


def _tokens(job: Job, prefix: Request) -> int:
    return tokens(prefix_chars(prefix) + job.state.history.chars)


def _last_error(job: Job) -> str:
    turn = job.state.task.turn
    return (turn.attempts[-1].error if turn else None) or ""


def _does_not_fit(job: Job, prefix: Request, evidence: str) -> ContextOverflow:
    history = job.state.history
    task = history.sizes[history.task]
    rest = history.chars - task
    return ContextOverflow(
        f"The task does not fit the model's context window, and nothing more can be removed: it "
        f"has {task:,} characters, the instructions and tools {prefix_chars(prefix):,}, and the "
        f"rest {rest:,}. Shorten the task, move tools to a catalogue, or use a model with a larger "
        f"window. {evidence}".rstrip()
    )
