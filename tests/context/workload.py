"""A long run of known sizes, what its requests cost under a cache, and the least they could.

In tokens of four characters: a prefix of 2,000, replies of 150, and results of 500, 1,000 or 2,000,
every tenth being a dump of 37,500. A cached token costs 0.1 and any other 1.25.
"""

import json
from functools import cache

from synaptum import Agent, Limits, Session, tool
from synaptum.testing import FakeGateway, calls, says, together

READ, WRITE = 0.1, 1.25


def result_tokens(turn):
    return 37_500 if turn % 10 == 9 else (500, 1_000, 2_000)[turn % 3]


@tool(idempotent=True)
async def fetch(n: int) -> str:
    return f"{n:04d}" * result_tokens(n)


def agent(turns, **settings):
    instructions = "i" * (8_000 - size_of_tools([fetch]))
    limits = Limits(max_steps=turns + 1)
    return Agent("a", instructions=instructions, tools=[fetch], limits=limits, **settings)


def script(turns):
    replies = [together(says("r" * 586), calls("fetch", n=n)) for n in range(turns)]
    return [*replies, "done"]


def size_of_tools(tools):
    return sum(len(t.name + t.description + json.dumps(t.parameters)) for t in tools)


def size_of(message):
    arguments = sum(len(call.name + json.dumps(call.arguments)) for call in message.calls)
    return len(message.text) + arguments + sum(len(result.text) for result in message.results)


class Billing(FakeGateway):
    """Costs the requests that really arrive, with none of the library's own arithmetic."""

    def __init__(self, *script, **options):
        super().__init__(*script, **options)
        self.last, self.costs = None, []

    async def invoke_model(self, request, ctx):
        pieces = [(request.system, request.tools), *request.messages]
        sizes = [
            len(request.system) + size_of_tools(request.tools),
            *map(size_of, request.messages),
        ]
        same = 0
        while self.last and same < len(self.last) and pieces[same] == self.last[same]:
            same += 1
        self.last = pieces
        self.costs.append((READ * sum(sizes[:same]) + WRITE * sum(sizes[same:])) / 4)
        return await super().invoke_model(request, ctx)


async def costs(turns, **settings):
    """Each request's cost. A run cannot know its length, so the first n + 1 are a run of n."""
    session = Session("r", Billing(*script(turns)))
    await agent(turns, **settings).run("go", session=session)
    return session.gateway.costs, await session.checkpointer.load("r")


def optima(turns, keep=10, stub=30):
    """The cheapest masking for each length of run, for one who knows that length in advance."""

    @cache
    def whole(count):
        return sum(min(result_tokens(turn), 4_000) for turn in range(count))

    def size(turn, masked):
        return 2_000 + 150 * turn + stub * masked + whole(turn) - whole(masked)

    best, found = {0: 2_000 * WRITE}, [2_000 * WRITE]
    for turn in range(1, turns + 1):
        after, cheapest_move = {}, float("inf")
        for masked in range(max(turn - keep, 0) + 1):
            stay = best.get(masked, float("inf"))
            saving = (WRITE - READ) * size(turn - 1, masked) if masked in best else 0
            after[masked] = WRITE * size(turn, masked) + min(stay - saving, cheapest_move)
            cheapest_move = min(cheapest_move, stay - (WRITE - READ) * (size(masked, masked) + 150))
        best = after
        found.append(min(best.values()))
    return found
