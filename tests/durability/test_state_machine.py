"""Any order of crashes, resumes, decisions, cancellations and forks keeps the promises."""

import asyncio
from collections import Counter
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from synaptum import (
    Agent,
    ConfigurationError,
    DecisionError,
    Happened,
    MemoryCheckpointer,
    ModelStep,
    NotHappened,
    Risk,
    RunCancelled,
    Session,
    Status,
    Suspended,
    ToolContext,
    control,
    tool,
)
from synaptum.policies import require_approval
from synaptum.testing import FakeGateway, calls, together
from tests.support import Died

SCRIPT = (
    together(calls("pay", euros=1), calls("pay", euros=20), calls("pay", euros=30)),
    calls("pay", euros=2),
    "done",
)
PICK = st.integers(0, 7)


@tool(risk=Risk.DESTRUCTIVE)
async def pay(euros: int, ctx: ToolContext) -> str:
    machine, step = ctx.deps, (ctx.run_id, ctx.step_id)
    assert ctx.run_id not in machine.cancelled
    assert euros < 10 or machine.decisions.get(step) is True
    machine.tick()
    machine.ledger[step] += 1
    machine.tick()
    return "paid"


AGENT = Agent("a", tools=[pay], policy=require_approval(lambda call: call.arguments["euros"] >= 10))


class Runs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        machine = self

        class Store(MemoryCheckpointer):
            async def append(self, claim, batch):
                machine.tick()
                news = await super().append(claim, batch)
                machine.tick()
                return news

        class Model(FakeGateway):
            async def invoke_model(self, request, ctx):
                assert (ctx.run_id, ctx.step_id) not in machine.answered
                machine.tick()
                return await super().invoke_model(request, ctx)

        self.loop, self.store, self.model = asyncio.new_event_loop(), Store(), Model(*SCRIPT)
        self.do, self.fuse = self.loop.run_until_complete, None
        self.ids, self.ledger, self.decisions = ["r"], Counter(), {}
        self.cancelled, self.answered, self.requests = set(), set(), {}

    def tick(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                raise Died

    def run(self, run_id, fuse=None):
        self.fuse = fuse
        try:
            with suppress(Died, RunCancelled):
                session = Session(run_id, self.model, self.store, deps=self)
                self.do(AGENT.run("go", session=session))
        except Suspended as waiting:
            assert "AssertionError" not in str(waiting)
        self.fuse = None

    def pick(self, items, n):
        return items[n % len(items)]

    @initialize(fuse=st.integers(1, 12))
    def start(self, fuse):
        self.run("r", fuse)

    @rule(n=PICK, fuse=st.none() | st.integers(0, 12))
    def resume(self, n, fuse):
        self.run(self.pick(self.ids, n), fuse)

    @rule(n=PICK, step=st.sampled_from(["000002-tool", "000003-tool"]), yes=st.booleans())
    def decide(self, n, step, yes):
        where = (self.pick(self.ids, n), step)
        asked = {(p.run_id, p.step_id) for p in self.pending() if p.kind == "approval"}
        try:
            decide = control.approve if yes else control.deny
            self.do(decide(self.store, *where, by="finance", reason="because"))
        except DecisionError:
            assert where not in asked and self.decisions.get(where) is not yes
        else:
            assert self.decisions.setdefault(where, yes) is yes

    @rule()
    def settle(self):
        for asked in self.pending():
            if asked.kind == "effect":
                where = (asked.run_id, asked.step_id)
                truth = Happened("paid") if self.ledger[where] else NotHappened()
                self.do(control.settle(self.store, *where, truth, by="finance"))

    @rule(n=PICK, really=st.sampled_from([False, False, True]))
    def cancel(self, n, really):
        if really:
            with suppress(DecisionError):
                self.do(control.cancel(self.store, self.pick(self.ids, n), by="ops"))
                self.cancelled.add(self.pick(self.ids, n))

    @rule(n=PICK, at=PICK)
    def fork(self, n, at):
        source, new = self.pick(self.ids, n), f"fork {len(self.ids)}"
        if (steps := self.do(self.store.load(source)).steps) and len(self.ids) < 3:
            before = self.pick(steps, at).step_id
            with suppress(ConfigurationError):
                self.do(control.fork(self.store, source, new, before=before))
                self.ids.append(new)
                self.decisions |= {
                    (new, step): yes
                    for (run, step), yes in self.decisions.items()
                    if run == source and step < before
                }

    def pending(self):
        return self.do(control.pending(self.store))

    @invariant()
    def promises_hold(self):
        assert max(self.ledger.values(), default=0) <= 1
        listed = {run.run_id: run.status for run in self.do(control.runs(self.store))}
        waiting = []
        for run_id in self.ids:
            state = self.do(self.store.load(run_id))
            assert listed[run_id] is state.status is not Status.RUNNING
            waiting += state.pending
            for step in state.steps:
                if isinstance(step, ModelStep) and step.response:
                    self.answered.add((run_id, step.step_id))
                    sent = self.requests.setdefault((run_id, step.step_id), step.request)
                    assert sent == step.request
        assert sorted(map(repr, waiting)) == sorted(map(repr, self.pending()))

    def teardown(self):
        """Whatever happened, every run can be brought to an end, and no payment goes untold."""
        for run_id in [run.run_id for run in self.do(control.runs(self.store))]:
            for _ in range(3):
                self.settle()
                for step in ("000002-tool", "000003-tool"):
                    self.decide(self.ids.index(run_id), step, True)
                self.run(run_id)
            state = self.do(self.store.load(run_id))
            assert state.status is (
                Status.CANCELLED if run_id in self.cancelled else Status.FINISHED
            )
            told = {
                s.step_id
                for s in state.steps
                if getattr(s, "result", None) and not s.result.is_error
            }
            paid = {step for (run, step), count in self.ledger.items() if run == run_id and count}
            assert paid == told if run_id == "r" else paid <= told
        self.loop.close()


TestRuns = Runs.TestCase
TestRuns.settings = settings(max_examples=100, stateful_step_count=25)
