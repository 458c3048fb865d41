"""The JSON routes, which the console uses. Ids are not in paths, since they may have slashes."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException
from starlette.requests import Request

from synaptum import (
    Happened,
    JournalError,
    ModelStep,
    NotHappened,
    Pending,
    Price,
    Role,
    Runner,
    RunState,
    Status,
    control,
)
from synaptum.extending import preview
from synaptum.integrations.web import bodies, callers
from synaptum.integrations.web.callers import Caller
from synaptum.integrations.web.questions import Question, tree
from synaptum.reports.html import fragment
from synaptum.stores import Search

PAGE = 50

Prices = Price | Mapping[str, Price] | None
Json = dict[str, Any]

_OPEN = (Status.WAITING, Status.UNCERTAIN, Status.RUNNING, Status.RESUMABLE)
_MOST_CONTEXT, _LONGEST_CONTEXT = 6, 1000


class _OfRun(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    run_id: str


class _OfStep(_OfRun):
    step_id: str


class _Approval(_OfStep):
    reason: str | None = None
    arguments: Json | None = None


class _Denial(_OfStep):
    reason: str


class _Answer(_OfStep):
    value: Any


class _Settlement(_OfStep):
    attempt: int
    happened: bool
    result: Any = "It was done."
    reason: str | None = None


class _Steering(_OfRun):
    text: str


class _Cancellation(_OfRun):
    reason: str | None = None


class _Rewind(_OfRun):
    message_id: str


class Api:
    """Each public method is the route of its name."""

    READS = ("me", "runs", "run", "inbox", "decision")
    WRITES = ("approve", "deny", "answer", "settle", "steer", "cancel", "resume", "rewind")

    def __init__(self, runner: Runner, prices: Prices) -> None:
        self._runner, self._store, self._prices = runner, runner.store, prices

    async def me(self, caller: Caller, request: Request) -> Json:
        agents = [
            {"name": name, "description": agent.description}
            for name, agent in self._runner.agents.items()
            if callers.may_talk_to(caller, name)
        ]
        return {"name": caller.name, "supervises": caller.supervises is not False, "agents": agents}

    async def runs(self, caller: Caller, request: Request) -> Json:
        query = request.query_params
        is_mine = "mine" in query or caller.supervises is False
        scope = {callers.OWNER: caller.name} if is_mine else callers.supervised_tags(caller)
        if (tags := _narrowed(scope, request)) is None:
            return {"runs": [], "next": None}
        place = _place(request)
        found = await control.runs(
            self._store,
            status=_status(query.get("status")),
            agent=query.get("agent") or None,
            tags=tags,
            before=control.RunSummary(place[1], "", Status.FINISHED, place[0]) if place else None,
            limit=PAGE + 1,
        )
        last = found[PAGE - 1] if len(found) > PAGE else None
        return {
            "runs": found[:PAGE],
            "next": last and _cursor(last.updated_at.timestamp(), last.run_id),
        }

    async def run(self, caller: Caller, request: Request) -> Json:
        """Only a supervisor gets the drawing, which has all that the models read."""
        run = await callers.visible_run(self._store, caller, _required(request, "run_id"))
        version = _version(run)
        found: Json = {
            "run_id": run.run_id,
            "agent": run.agent,
            "status": run.status,
            "answer": run.answer,
            "version": version,
        }
        if callers.supervises(caller, run) and request.query_params.get("version") != version:
            found |= {
                "html": fragment(run, language="en", prices=self._prices),
                "is_workflow": run.is_workflow,
                "pending": [_card(caller, run, each) for each in run.pending],
            }
        return found

    async def inbox(self, caller: Caller, request: Request) -> Json:
        """The questions of a page of the runs that have not ended, the latest first."""
        if (tags := _narrowed(callers.supervised_tags(caller), request)) is None:
            return {"pending": [], "next": None}
        place, agent = _place(request), request.query_params.get("agent") or None
        before = (place[0].timestamp(), place[1]) if place else None
        cards: list[Json] = []
        while len(cards) < PAGE:
            heads = await self._store.find_heads(
                Search(statuses=_OPEN, agent=agent, tags=tags, before=before, limit=PAGE)
            )
            for head in heads:
                if not head.owned and (run := await self._readable(head.run_id)):
                    cards += [_card(caller, run, each) for each in run.pending]
            if len(heads) < PAGE:
                return {"pending": cards, "next": None}
            before = heads[-1].updated_at, heads[-1].run_id
        return {"pending": cards, "next": before and _cursor(*before)}

    async def _readable(self, run_id: str) -> RunState | None:
        """One damaged run must not hide the others."""
        try:
            return await self._store.load(run_id)
        except JournalError as error:
            if error.transient:
                raise
            return None

    async def decision(self, caller: Caller, request: Request) -> Json:
        kind, run_id, step_id = (_required(request, n) for n in ("kind", "run_id", "step_id"))
        question = await self._question(caller, kind, run_id, step_id)
        if not callers.supervises(caller, question.root):
            raise HTTPException(403, "Only a supervisor may see this.")
        return question.outcome()

    async def approve(self, caller: Caller, request: Request) -> Json:
        body = await bodies.read(request, _Approval)
        more = {"reason": body.reason, "arguments": body.arguments}
        return await self._decide(caller, "approval", body, control.approve, **more)

    async def deny(self, caller: Caller, request: Request) -> Json:
        body = await bodies.read(request, _Denial)
        return await self._decide(caller, "approval", body, control.deny, reason=body.reason)

    async def answer(self, caller: Caller, request: Request) -> Json:
        body = await bodies.read(request, _Answer)
        return await self._decide(caller, "wait", body, control.answer, value=body.value)

    async def settle(self, caller: Caller, request: Request) -> Json:
        body = await bodies.read(request, _Settlement)
        outcome = Happened(body.result) if body.happened else NotHappened()
        more = {"outcome": outcome, "reason": body.reason, "attempt": body.attempt}
        return await self._decide(caller, "effect", body, control.settle, **more)

    async def _decide(
        self,
        caller: Caller,
        kind: str,
        body: _OfStep,
        decide: Callable[..., Awaitable[None]],
        **more: Any,
    ) -> Json:
        """The reply names whoever decided first, since repeating their decision is no error."""
        place = body.run_id, body.step_id
        (await self._question(caller, kind, *place)).require_right(caller)
        await decide(self._store, *place, by=caller.name, **more)
        return (await self._question(caller, kind, *place)).outcome()

    async def _question(self, caller: Caller, kind: str, run_id: str, step_id: str) -> Question:
        root = await callers.visible_run(self._store, caller, run_id)
        if question := Question.find(root, kind, run_id, step_id):
            return question
        raise HTTPException(404, f"Run {preview(run_id)!r} has no call {preview(step_id)!r}.")

    async def steer(self, caller: Caller, request: Request) -> Json:
        body = await bodies.read(request, _Steering)
        run = await callers.visible_run(self._store, caller, body.run_id)
        # A sub-agent takes what it is told for its parent's word, so its owner may not tell it.
        run_id = body.run_id if callers.supervises(caller, run) else run.run_id
        await control.steer(self._store, run_id, body.text, by=caller.name)
        return {}

    async def cancel(self, caller: Caller, request: Request) -> Json:
        body = await bodies.read(request, _Cancellation)
        run = await callers.visible_run(self._store, caller, body.run_id)
        await control.cancel(self._store, run.run_id, by=caller.name, reason=body.reason, now=True)
        return {}

    async def resume(self, caller: Caller, request: Request) -> Json:
        body = await bodies.read(request, _OfRun)
        run = await callers.visible_run(self._store, caller, body.run_id)
        await self._runner.submit(run.agent, run_id=run.run_id)
        return {}

    async def rewind(self, caller: Caller, request: Request) -> Json:
        body = await bodies.read(request, _Rewind)
        run = await callers.visible_run(self._store, caller, body.run_id)
        await control.rewind(self._store, run.run_id, message_id=body.message_id, by=caller.name)
        return {}


def _card(caller: Caller, run: RunState, pending: Pending) -> Json:
    """Arguments go as JSON text, since a browser would round a long number."""
    card: Json = msgspec.to_builtins(pending)
    return card | {
        "arguments": {
            name: msgspec.json.encode(value).decode() for name, value in pending.arguments.items()
        },
        "root_id": run.run_id,
        "agent": next(each.agent for each in tree(run) if each.run_id == pending.run_id),
        "tags": dict(run.tags),
        "context": _context(run),
        "may_decide": callers.may_decide(caller, run, pending.kind, pending.tool),
    }


def _context(run: RunState) -> list[Json]:
    """The task's message, and the last things that were said and found out since."""
    task = run.tasks[-1]
    said = [(Role.USER.value, task.message.text)]
    for step in task.steps:
        if isinstance(step, ModelStep) and step.response and not step.summary:
            said.append((run.agent, step.response.message.text))
        elif result := getattr(step, "result", None):
            said.append((step.call.name, result.text))  # type: ignore[union-attr]
    first, *rest = said
    return [
        {"from": who, "text": text[:_LONGEST_CONTEXT] + "…" * (len(text) > _LONGEST_CONTEXT)}
        for who, text in [first, *[each for each in rest if each[1]][-_MOST_CONTEXT:]]
    ]


def _version(run: RunState) -> str:
    """It changes whenever the run would be drawn differently."""
    facts = [
        (each.status, each.updated_at, len(each.steps), len(each.pending), len(each.queued))
        for each in tree(run)
    ]
    steering = [len(each.tasks[-1].steering) for each in tree(run)]
    return hashlib.sha256(repr((facts, steering)).encode()).hexdigest()[:16]


def _required(request: Request, name: str) -> str:
    if not (value := request.query_params.get(name)):
        raise HTTPException(400, f"Add {name}= to the query.")
    return value


def _status(text: str | None) -> Status | None:
    if text and text not in list(Status):
        raise HTTPException(400, f"status must be one of {', '.join(Status)}.")
    return Status(text) if text else None


def _narrowed(scope: Mapping[str, str], request: Request) -> dict[str, str] | None:
    """The caller's tags and the query's. `None` if they contradict, so that no run has both."""
    tags = dict(scope)
    wanted = [each for each in request.query_params.getlist("tag") if each]
    if len(wanted) > 20 or not all("=" in each for each in wanted):
        raise HTTPException(400, "Write up to 20 tags, each as NAME=VALUE, such as customer=42.")
    for name, _, value in (each.partition("=") for each in wanted):
        if tags.setdefault(name, value) != value:
            return None
    return tags


def _cursor(at: float, run_id: str) -> str:
    return f"{at:.6f}:{run_id}"


def _place(request: Request) -> tuple[datetime, str] | None:
    if not (cursor := request.query_params.get("before")):
        return None
    at, _, run_id = cursor.partition(":")
    try:
        if run_id.isprintable():
            return datetime.fromtimestamp(float(at), UTC), run_id
    except (ValueError, OverflowError, OSError):
        pass
    raise HTTPException(400, "before= takes the `next` of the previous page.")
