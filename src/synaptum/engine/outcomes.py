"""The records that end a tool call. Its result is capped here, once, as it enters."""

from __future__ import annotations

from synaptum.context.cap import plan_cut
from synaptum.engine.job import Job
from synaptum.journal.records import ToolFinished
from synaptum.journal.state import Call
from synaptum.values.messages import Content, Text, text_of
from synaptum.values.text import well_formed


def finished(
    job: Job, call: Call, content: tuple[Content, ...] | None, is_error: bool = False
) -> ToolFinished:
    """With no `content`, the result is the one that the call's settlement holds."""
    whole = call.settlement.content if content is None and call.settlement else content
    size = len(well_formed(text_of(whole or ())))
    cut = plan_cut(size, job.agent.limits.max_tool_chars)
    return ToolFinished(call.number, content, is_error, cut)


def failed(job: Job, call: Call, text: str) -> ToolFinished:
    return finished(job, call, (Text(text),), is_error=True)
