import asyncio
import os
import signal

from synaptum import Compaction, ModelStep, Session, SqliteCheckpointer, economy
from synaptum.testing import FakeGateway, Meter
from tests.context import workload
from tests.durability.scenario import KILLED, PROCESSES, exit_code

TURNS, WINDOW = 1_000, 32_000


def work(path, lifetime):
    class Mortal(FakeGateway):
        asked = 0

        async def invoke_model(self, request, ctx):
            self.asked += 1
            if self.asked > lifetime:
                os.kill(os.getpid(), signal.SIGKILL)
            return await super().invoke_model(request, ctx)

    gateway = Mortal(*workload.script(TURNS), meter=Meter(window=WINDOW), summary="notes " * 300)
    agent = workload.agent(TURNS, compaction=Compaction(window=WINDOW))
    agent.run_sync("go", session=Session("r", gateway, SqliteCheckpointer(path)))


def test_a_thousand_turns_fit_a_small_window_with_kills_on_the_way(tmp_path):
    codes = []
    for lifetime in (137, 311, 250, TURNS):
        process = PROCESSES.Process(target=work, args=(tmp_path / "s.db", lifetime))
        process.start()
        codes.append(exit_code(process))
    run = asyncio.run(SqliteCheckpointer(tmp_path / "s.db").load("r"))
    figures, steps = economy(run, prices={}), [s for s in run.steps if isinstance(s, ModelStep)]
    assert (codes, run.answer, figures.turns) == ([KILLED] * 3 + [0], "done", TURNS + 1)
    assert max(row.usage.input for row in figures.rows) <= WINDOW
    assert [error for _, error in figures.failed_attempts] == ["no outcome"] * 3
    assert any(step.summary for step in steps) and steps[-1].request.messages[0].text == "go"
