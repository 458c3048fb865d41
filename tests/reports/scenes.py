"""Real runs for the command line and the HTML view to show."""

from contextlib import suppress

from synaptum import (
    Agent,
    Compaction,
    Limits,
    MemoryCheckpointer,
    ProviderError,
    Session,
    SynaptumError,
    Usage,
    control,
    tool,
)
from synaptum.policies import require_approval
from synaptum.testing import FakeGateway, Meter, calls, says, together
from synaptum.tools.delegates import RemoteAgent
from tests.support import Bank

HOSTILE = (
    "\x1b[2J\x1b]0;title\x07\x9b31m\r\x08\x7f\x00\u202egpj.exe\u2066\u200b\u2028"
    "[bold red]loud[/] :smile: </div></details><script>document.title='hit'</script>"
    "<img src=x onerror=\"document.title='hit'\">&amp;\n\n```\n# heading\n```\n\tend"
)
NEVER_SHOWN = "\x1b\x07\x9b\r\x08\x7f\x00\u202e\u2066\u200b\u2028"


async def play(agent, *script, store=None, run_id="r", task="Go.", **scripts):
    """Run an agent until it stops, for whatever reason, and load what it left."""
    store = store or MemoryCheckpointer()
    with suppress(SynaptumError):
        await agent.run(task, session=Session(run_id, FakeGateway(*script, **scripts), store))
    return await store.load(run_id)


async def payment(store, bank, *, run_id="invoice-7", gated=True, to="Acme", expires_in=None):
    policy = require_approval(expires_in=expires_in) if gated else None
    agent = Agent("billing", tools=[bank.pay], policy=policy)
    script = calls("pay", euros=120, to=to), says("It is paid.")
    return await play(agent, *script, store=store, run_id=run_id, task="Pay INV-7.")


async def hostile(store):
    """A run that waits, with hostile text wherever a model, a tool or a person can put some."""

    @tool(idempotent=True)
    def fetch(url: str) -> str:
        return HOSTILE

    agent = Agent("a", instructions=HOSTILE, tools=[fetch, Bank().pay], policy=require_approval())
    pay = calls("pay", euros=1, to=HOSTILE)
    script = calls("fetch", url=HOSTILE), calls(HOSTILE), pay, pay
    where = {"store": store, "run_id": "[red]<b>", "task": HOSTILE}
    run = await play(agent, *script, **where)
    await control.deny(store, run.run_id, run.pending[0].step_id, by=HOSTILE, reason=HOSTILE)
    return await play(agent, *script, **where)


async def incident():
    """A cut result, a failed model call, an approval and then an unknown effect."""

    @tool(idempotent=True)
    def read_log(service: str) -> str:
        """The latest lines of a service's log."""
        return "\n".join(f"INFO {service} order={7000 + n} status=200" for n in range(900))

    store, bank = MemoryCheckpointer(), Bank(("after", TimeoutError("the bank did not answer")))
    agent = Agent(
        "on-call", instructions="Be brief.", tools=[read_log, bank.pay], policy=require_approval()
    )
    script = (
        calls("read_log", service="checkout"),
        ProviderError("503: overloaded", retryable=True, retry_after=0),
        calls("pay", euros=120),
    )
    where = {"store": store, "run_id": "incident-41", "task": "Refund the double charge."}
    await play(agent, *script, **where)
    await control.approve(store, "incident-41", "000003-tool", by="finance", reason="It is owed.")
    return await play(agent, *script, **where)


async def long_run(turns, store=None, usage=Usage()):  # noqa: B008 (immutable)
    @tool(idempotent=True)
    async def read_page(number: int) -> str:
        return f"page {number}: " + "word " * 200 + f"end of {number}."

    agent = Agent("reader", tools=[read_page], limits=Limits(max_steps=turns))
    script = [calls("read_page", number=n) for n in range(turns - 1)]
    return await play(agent, *script, says("Read.", usage=usage), store=store, run_id="long")


class Carrier(RemoteAgent):
    """A remote agent that keeps its tasks in `ctx.deps`, if there are any."""

    name, description = "carrier", "Tracks parcels."

    async def start(self, brief, ctx):
        if ctx.deps is not None:
            ctx.deps.append(brief)
        return "task-1"

    async def join(self, task_id, ctx):
        return "Lost in transit."

    async def cancel(self, task_id):
        raise NotImplementedError


async def claim(store, bank):
    """A tree: two readers, one with a child of its own; a remote agent; and a payer that asks."""

    @tool(idempotent=True)
    async def look_up(order: int) -> str:
        return f"Order {order}: 120 EUR, never delivered."

    orders = Agent("orders", tools=[look_up])
    team = [orders, Agent("fraud", delegates=[orders]), Carrier(), Agent("payer", tools=[bank.pay])]
    briefs = "Find order 88.", "Is the claim honest?", "Where is parcel 88?", "Refund 120 EUR."
    turn = together(*(calls(d.name, brief=b) for d, b in zip(team, briefs, strict=True)))
    scripts = {
        "orders": [calls("look_up", order=88), "It never arrived."],
        "fraud": [calls("orders", brief="Any earlier claims?"), "It is honest."],
        "payer": [calls("pay", euros=120), "Refunded."],
    }
    agent = Agent("claims", delegates=team, policy=require_approval(lambda c: c.tool == "pay"))
    where = {"store": store, "run_id": "claim", "task": "Settle the claim on order 88."}
    return await play(agent, turn, "The claim is settled.", **where, delegates=scripts)


def pager(turns, window):
    """An agent that reads and remarks on pages, and its script. It needs masks and summaries."""

    @tool(idempotent=True)
    async def read_page(number: int) -> str:
        return f"page {number}: " + "word " * 200 + f"end of {number}."

    compaction, limits = Compaction(keep_results=2, window=window), Limits(max_steps=turns)
    agent = Agent("reader", tools=[read_page], compaction=compaction, limits=limits)
    remark = says("A remark. " * 30)
    return agent, [
        *(together(remark, calls("read_page", number=n)) for n in range(turns - 1)),
        "Ok",
    ]


async def compacted(turns, window, *, told=True):
    """Unless it is `told` the window, the agent finds it out by overflowing."""
    agent, script = pager(turns, window if told else None)
    return await play(agent, *script, meter=Meter(window=window), summary="Pages were read.")
