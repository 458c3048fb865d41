"""What a page draws of the runs that its example made."""

import re

from sitegen.drawing import section
from synaptum.literate.runs.journals import choose, journals, load, noted, titles

AGENT = """
    import asyncio, os, subprocess, sys
    from synaptum import Agent, MemoryCheckpointer, Session, SqliteCheckpointer, tool
    from synaptum.testing import FakeGateway, calls, says

    @tool(idempotent=True)
    async def look() -> str:
        "Look."
        return "<script>seen</script>\\n\\n# [a][b]"

    def work(turns, run_id=None, store=None):
        model = FakeGateway(*[calls("look")] * (turns - 1), says("Done."))
        Agent("scout", tools=[look]).run_sync("Go.", session=Session(run_id, model, store))
"""


def test_a_run_is_whole_though_its_process_died_between_a_commit_and_its_note(observe):
    program = """
    store = SqliteCheckpointer("runs.db")
    if sys.argv[1:]:
        async def die_after_committing(claim, batch):
            await SqliteCheckpointer.append(store, claim, batch)
            if batch.position > 3:
                os._exit(9)
            return ()
        store.append = die_after_committing
    else:
        print(subprocess.run([sys.executable, __file__, "die"]).returncode)
    work(3, "<i>r", store)
    """
    run = observe(None, AGENT + program)
    assert run.output == "9"
    (journal,) = found = journals(
        noted({name: f'{notes}\n["half a li' for name, notes in run.captured.items()})
    )
    assert (load(journal, found).answer, len(load(journal, found).steps)) == ("Done.", 6)
    drawn = section(run, "es")
    assert 'lang="es"' in drawn
    assert "&lt;script&gt;seen" in drawn
    assert not re.search("<script|<i>|^# ", drawn, re.MULTILINE)


def test_of_many_runs_a_few_are_drawn_under_names_that_do_not_change(observe):
    program = """
    class Wrapper(MemoryCheckpointer):
        async def append(self, claim, batch):
            return await super().append(claim, batch)

    for trial in range(30):
        work(100 if trial == 6 else 1, "trial", Wrapper())
    work(1)
    """
    run = observe(None, AGENT + program)
    found = journals(noted(run.captured))
    assert {load(journal, found).answer for journal in found} == {"Done."}
    names = [titles(found)[journal] for journal in choose(found)]
    assert names == ["trial (1/30)", "trial (7/30)", "run"]
    drawn = section(run, "en")
    assert "The program made 31 runs. Here are 3 of them." in drawn
    assert "100 turns" in drawn
    assert found[-1].run_id not in drawn


def test_each_parent_gets_its_own_children_and_is_drawn_before_them(observe):
    program = """
    for answer in ("first", "second"):
        boss = Agent("boss", delegates=[Agent("scout", instructions="Look.")])
        script = [*[calls("scout", brief="Look.")] * 2, says("Done.")]
        model = FakeGateway(*script, delegates={"scout": [says(answer)]})
        boss.run_sync("Go.", session=Session("job", model))
    work(1, "last")
    """
    found = journals(noted(observe(None, AGENT + program).captured))
    parents = [load(journal, found) for journal in found if journal.run_id == "job"]
    answers = [[child.answer for child in run.children.values()] for run in parents]
    assert answers == [["first", "first"], ["second", "second"]]
    chosen = [journal.run_id for journal in choose(found)]
    assert chosen == ["job", "job/000001-delegate", "job/000003-delegate", "last"]


def test_a_program_with_no_run_has_no_section(observe):
    assert section(observe(None, "print(1)"), "en") == ""
