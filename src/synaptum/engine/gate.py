"""Before any call of a turn runs: validating them all, and asking the policy about them all."""

from __future__ import annotations

import copy
import dataclasses
import difflib
import hashlib
import inspect
import time
from typing import Any

import msgspec

from synaptum.engine.job import Job
from synaptum.engine.outcomes import failed
from synaptum.journal.records import (
    ApprovalDecided,
    ApprovalRequested,
    Record,
    ToolFinished,
    ToolLost,
)
from synaptum.journal.state import Call
from synaptum.journal.views import PROCESS_STOPPED
from synaptum.tools.defaults import defaults_of
from synaptum.tools.tool import AnyTool
from synaptum.values.errors import ConfigurationError, LimitExceeded, ToolError
from synaptum.values.text import preview
from synaptum.values.verdicts import Ask, Deny, Proposal, Stop

_MOST_NAMES = 30


async def gate(job: Job, calls: list[Call]) -> None:
    records: list[Record] = []
    for call in calls:
        try:
            tool, values = _validate(job, call)
        except ToolError as refusal:
            if call.is_under_way:
                raise ConfigurationError(
                    f"Step {call.id} of run {job.state.run_id!r} has handed work to "
                    f"{call.call.name}, which this agent can no longer rejoin. Put that delegate "
                    "back, or cancel the run."
                ) from None
            records.append(_refused(job, call, str(refusal)))
            continue
        if call.in_flight and not (call.is_under_way or tool.idempotent):
            # It was started as idempotent, and its author has since taken that back.
            records.append(ToolLost(call.number, PROCESS_STOPPED))
            continue
        exempt = not job.rules or call.is_under_way or tool.name in job.agent.built_in
        verdict = None if exempt else await _verdict(job, call, tool, values)
        if isinstance(verdict, Deny):
            records.append(_refused(job, call, f"Not run: denied by policy. {verdict.reason}"))
        elif isinstance(verdict, Ask) and call.decision is None:
            records.append(_request(call, tool, verdict))
        else:
            job.cleared[call.number] = values
    if records:
        await job.owner.write(*records)


def _refused(job: Job, call: Call, text: str) -> ToolFinished:
    if call.in_flight:
        text += "\nAn earlier attempt at this call was interrupted, and may have had its effect."
    return failed(job, call, text)


def _validate(job: Job, call: Call) -> tuple[AnyTool, dict[str, Any]]:
    """The tool and its arguments' values. Raises `ToolError` with what the model is to be told."""
    wanted = call.call
    if call.decision and not call.decision.approved:
        raise ToolError(_refusal(call.decision))
    if call.is_cut:
        raise ToolError(
            "Not run: the call was cut off before its arguments were complete. Make it again, "
            "with shorter arguments if you can."
        )
    tool = job.agent.tools.get(wanted.name)
    if tool is None or (call.kind == "child") != (wanted.name in job.agent.delegates):
        raise ToolError(_no_such_tool(wanted.name, list(job.agent.tools)))
    if call.kind == "child" and not call.is_under_way and _is_too_deep(job):
        raise ToolError("Not run: sub-agents may not be nested any deeper. Do the work yourself.")
    if wanted.malformed is not None:
        raise ToolError(
            f"Not run: the arguments must be one JSON object, and were: {preview(wanted.malformed)}"
        )
    if call.is_delegation and not str(wanted.arguments.get("brief")).strip():
        raise ToolError("Not run: the brief is empty. Say what is to be done.")
    if call.request and call.request.digest != _digest(call, _defaults(call, tool)):
        raise ToolError(
            f"Not run: the defaults of {tool.name} changed after this call was put to a person, "
            "so their approval does not cover it. Make the call again."
        )
    try:
        return tool, tool._parameters.bind(wanted.arguments)
    except ToolError as error:
        raise ToolError(f"Not run: invalid arguments: {error}. Correct them and retry.") from None


def _is_too_deep(job: Job) -> bool:
    return any(depth >= each.agent.limits.max_depth for depth, each in enumerate(job.lineage()))


def _refusal(decision: ApprovalDecided) -> str:
    if decision.by is None:
        return "Not run: it needed approval, and nobody gave it in time."
    return f"Not run: {decision.by} refused it. {decision.reason or ''}".rstrip()


def _no_such_tool(name: str, names: list[str]) -> str:
    offer = f"The tools are: {', '.join(names)}." if names else "There are no tools."
    if len(names) > _MOST_NAMES:
        offer = f"The closest are: {', '.join(difflib.get_close_matches(name[:64], names, 5, 0))}."
    return f"Not run: there is no tool called {preview(name, 80)!r}. {offer}"


async def _verdict(
    job: Job, call: Call, tool: AnyTool, values: dict[str, Any]
) -> Deny | Ask | None:
    """Every rule is asked, the ancestors' first, and the strictest answer stands."""
    proposal = Proposal(
        run_id=job.state.run_id,
        step_id=call.id,
        agent=job.agent.name,
        tool=tool.name,
        risk=tool.risk,
        arguments=values,
        deps=job.shared.deps,
    )
    verdicts: list[Deny | Ask] = []
    for holder, rule in job.rules:
        # A rule that edits its arguments must change neither what runs nor what the next one sees.
        own = {name: _copied(value) for name, value in values.items()}
        answer, run_id = rule(dataclasses.replace(proposal, arguments=own)), holder.state.run_id
        verdict = await answer if inspect.isawaitable(answer) else answer
        if isinstance(verdict, Stop):
            why = f"A policy ended run {run_id!r} before {tool.name} ran: {verdict.reason}"
            raise LimitExceeded(why, run_id)
        if isinstance(verdict, (Deny, Ask)):
            verdicts.append(verdict)
        elif verdict is not None:
            raise ConfigurationError(
                f"A policy answered {verdict!r} about {tool.name}, so nothing was run. "
                "Return None to allow a call, or Deny(reason), Ask(reason) or Stop(reason)."
            )
    return _strictest(verdicts)


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:  # Such as a client that is a parameter's default.
        return value


def _strictest(verdicts: list[Deny | Ask]) -> Deny | Ask | None:
    for each in verdicts:
        if isinstance(each, Deny):
            return each
    asks = [each for each in verdicts if isinstance(each, Ask)]
    expiries = [ask.expires_in for ask in asks if ask.expires_in is not None]
    reasons = dict.fromkeys(str(ask.reason) for ask in asks)
    return Ask("; ".join(reasons), min(expiries, default=None)) if asks else None


def _request(call: Call, tool: AnyTool, ask: Ask) -> ApprovalRequested:
    defaults = _defaults(call, tool)
    expiry = None if ask.expires_in is None else time.time() + ask.expires_in.total_seconds()
    return ApprovalRequested(call.number, _digest(call, defaults), ask.reason, defaults, expiry)


def _defaults(call: Call, tool: AnyTool) -> dict[str, Any]:
    return defaults_of(call.call.arguments, tool.parameters)


def _digest(call: Call, defaults: dict[str, Any]) -> str:
    subject = (call.number, call.call.name, call.call.arguments | defaults)
    return hashlib.sha256(msgspec.json.encode(subject, order="sorted")).hexdigest()[:32]
