"""The records that end a tool call. Its result is capped here, once, as it enters."""

from __future__ import annotations

import time

from synaptum.context.cap import plan_cut
from synaptum.engine.job import Job
from synaptum.journal.records import EffectSettled, ToolFinished
from synaptum.journal.state import Call
from synaptum.tools.results import to_result
from synaptum.values.messages import Content, Text, text_of
from synaptum.values.pending import Happened, NotHappened
from synaptum.values.text import well_formed


def finished(
    job: Job, call: Call, content: tuple[Content, ...] | None, is_error: bool = False
) -> ToolFinished:
    """With no `content`, the result is the one that the call's settlement holds."""
    whole = content
    if content is None and call.settlement:
        whole, is_error = call.settlement.content, call.settlement.is_error
    size = len(well_formed(text_of(whole or ())))
    cut = plan_cut(size, job.agent.limits.max_tool_chars, call.id if job.agent.recall else None)
    return ToolFinished(call.number, content, is_error, cut)


def failed(job: Job, call: Call, text: str) -> ToolFinished:
    return finished(job, call, (Text(text),), is_error=True)


def settled(
    call: Call, outcome: Happened | NotHappened, by: str, reason: str | None = None
) -> EffectSettled:
    if isinstance(outcome, NotHappened):
        return EffectSettled(call.number, call.attempts, by, reason=reason, at=time.time())
    result = to_result("", outcome.result)
    found = (result.content, result.is_error)
    return EffectSettled(call.number, call.attempts, by, *found, reason, at=time.time())
