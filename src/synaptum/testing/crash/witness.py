"""The gateway of a trial. What it saw outlives each crash, so the kit knows the truth."""

from __future__ import annotations

import asyncio
import copy
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from synaptum import (
    Agent,
    Gateway,
    ModelContext,
    ProviderError,
    Request,
    Response,
    Tool,
    ToolCall,
    ToolContext,
    ToolError,
    ToolResult,
)
from synaptum.testing.common import Place, described
from synaptum.testing.crash.process import Process
from synaptum.testing.difference import same_bytes


@dataclass(frozen=True)
class Asked:
    """A model call. `life` counts the crashes before it."""

    request: Request
    life: int


@dataclass
class Invoked:
    """A tool call. `doubt` says why not even the kit knows whether it had its effect."""

    name: str
    tool: Tool[..., Any] | None
    key: str
    life: int
    result: ToolResult | None = None
    doubt: str | None = None

    @property
    def took_effect(self) -> bool:
        return self.result is not None and not self.result.is_error

    @property
    def idempotent(self) -> bool:
        return self.tool is not None and self.tool.idempotent


class Sightings:
    """Every call that the processes of one trial made."""

    def __init__(self) -> None:
        self.life = 0
        self.asked: defaultdict[Place, list[Asked]] = defaultdict(list)
        self.invoked: defaultdict[Place, list[Invoked]] = defaultdict(list)
        self.agents: dict[str, str] = {}


class Model:
    """Gives every trial the same reply to the same request, so a live model is paid only once."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self._known: dict[tuple[str, str, int], list[tuple[Request, Response | ProviderError]]] = {}

    async def answer(self, request: Request, ctx: ModelContext) -> Response:
        known = self._known.setdefault((ctx.run_id, ctx.step_id, ctx.position), [])
        reply = next((reply for seen, reply in known if same_bytes(seen, request)), None)
        if reply is None:
            try:
                reply = await self.gateway.invoke_model(request, ctx)
            except ProviderError as error:
                # Only the first trial to meet a failure has a reason to wait it out.
                known.append((request, hurried := copy.copy(error)))
                hurried.retry_after = 0
                raise
            known.append((request, reply))
        if isinstance(reply, ProviderError):
            raise copy.copy(reply)
        return reply


class Witness:
    """Stands between one process and the user's gateway."""

    def __init__(self, model: Model, agent: Agent[Any], process: Process, seen: Sightings) -> None:
        self._model, self._process, self._seen = model, process, seen
        self._tools = _declared(agent)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model.gateway, name)

    async def invoke_model(self, request: Request, ctx: ModelContext) -> Response:
        self._process.require_life()
        self._seen.agents[ctx.run_id] = ctx.agent
        self._seen.asked[Place(ctx.run_id, ctx.step_id)].append(Asked(request, self._seen.life))
        return await self._model.answer(request, ctx)

    async def invoke_tool(self, call: ToolCall, ctx: ToolContext) -> ToolResult:
        events = [f"{call.name} runs in step {ctx.step_id}"]
        self._process.reach("before", events, ctx.run_id, in_tool=True)
        tool = self._tools.get((self._seen.agents.get(ctx.run_id, ""), call.name))
        invoked = Invoked(call.name, tool, ctx.idempotency_key, self._seen.life)
        self._seen.invoked[Place(ctx.run_id, ctx.step_id)].append(invoked)
        work = asyncio.ensure_future(self._perform(call, ctx, invoked))
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            await self._interrupt(work, invoked)
            raise
        if not work.cancelled():
            work.exception()  # Or asyncio would log it as overlooked, if the process dies here.
        self._process.reach("after", events, ctx.run_id, in_tool=True)
        return work.result()

    async def _perform(self, call: ToolCall, ctx: ToolContext, invoked: Invoked) -> ToolResult:
        try:
            invoked.result = await self._model.gateway.invoke_tool(call, ctx)
        except ToolError:
            raise
        except BaseException as error:
            invoked.doubt = described(error)
            raise
        return invoked.result

    async def _interrupt(self, work: asyncio.Future[ToolResult], invoked: Invoked) -> None:
        """A call caught by a crash elsewhere gets to end, unseen, so that its effect is known."""
        if self._process.dead and not invoked.idempotent:
            await asyncio.wait([work], timeout=invoked.tool.timeout if invoked.tool else None)
        work.cancel()
        await asyncio.gather(work, return_exceptions=True)


def _declared(root: Agent[Any]) -> dict[tuple[str, str], Tool[..., Any]]:
    """The tools of an agent and of those that it delegates to, by agent and name."""
    agents = [root]
    for agent in agents:
        agents += [each for each in getattr(agent, "delegates", ()) if each not in agents]
    return {(agent.name, tool.name): tool for agent in agents for tool in agent.tools}
