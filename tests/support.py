"""Small things that many tests need."""

import asyncio
import inspect

from synaptum import Agent, ModelStep, Phase, Risk, Session, ToolContext, ToolStep, tool
from synaptum.testing import FakeGateway, calls, says

# Seconds that only a hang can take, however busy the machine is. No test is about speed.
HANG = 300


async def until(condition):
    """Wait for the first true value of a function, plain or async."""
    async with asyncio.timeout(HANG):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.01)


async def timed_out(work, seconds, once):
    """Await work that has a timeout of `seconds`, which passes as soon as `once()` is true.

    A short real timeout could pass before the work has got that far. So this puts the loop's clock
    forward instead, and for good, since timers that are set meanwhile would be late otherwise.
    """
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    await until(lambda: task.done() or once())
    # The work may still have to set its timer.
    await asyncio.wait([task], timeout=0.01)
    clock = loop.time
    loop.time = lambda: clock() + seconds
    return await asyncio.wait_for(task, HANG)


class Spy(FakeGateway):
    """A scripted gateway that keeps what it was asked."""

    def __init__(self, *script, **options):
        super().__init__(*script, **options)
        self.requests, self.contexts = [], []

    async def invoke_model(self, request, ctx):
        self.requests.append(request)
        self.contexts.append(ctx)
        return await super().invoke_model(request, ctx)


class Died(BaseException):
    """Leaves a run as a crash would: nothing records it."""


class Bank:
    """A payment tool, with a ledger that does not deduplicate and faults to order."""

    def __init__(self, *faults, **options):
        self.ledger, self.keys, self.faults = [], [], list(faults)

        @tool(risk=Risk.DESTRUCTIVE, **options)
        async def pay(euros: int, ctx: ToolContext, to: str = "supplier") -> str:
            self.keys.append(ctx.idempotency_key)
            when, fault = self.faults.pop(0) if self.faults else (None, None)
            if when == "before":
                raise fault
            self.ledger.append(euros)
            if when == "after":
                raise fault
            return f"paid {euros}"

        self.pay = pay


async def steps_of(run):
    return [step async for step in run]


def outline(steps):
    return [f"{step.step_id} {step.phase}" for step in steps]


def results(steps):
    return [s.result for s in steps if isinstance(s, ToolStep) and s.phase is Phase.COMPLETED]


def requests_of(state):
    return [step.request for step in state.steps if isinstance(step, ModelStep)]


async def call_once(function, reply=None, /, **arguments):
    """Have a model call one tool, and return the result that it is given."""
    gateway = Spy(reply or calls(function.name, **arguments), says("done"))
    final = await Agent("a", tools=[function]).run("go", session=Session("r", gateway))
    assert final.output == "done"
    return gateway.requests[-1].messages[-1].results[0]
