import asyncio
import os
import signal
import time

import pytest

from synaptum import Status
from tests.durability import scenario
from tests.durability.scenario import BUSY, KILLED, World, exit_code, one_at_a_time, spawn


@pytest.fixture(scope="module", params=["agent", "workflow"])
def clean(request, tmp_path_factory):
    world = World(tmp_path_factory.mktemp("clean"), kind=request.param)
    _, requests = one_at_a_time(world)
    return world.kind, world.lines("moments"), requests


@pytest.mark.parametrize("share", range(4))
def test_a_kill_at_every_moment_repeats_no_effect_and_loses_no_result(clean, tmp_path, share):
    kind, moments, requests = clean
    assert {"after effect", "before write", "asking", "reading"} <= set(moments)
    for moment in range(share, len(moments), 4):
        (folder := tmp_path / str(moment)).mkdir()
        codes, sent = one_at_a_time(world := World(folder, moment, kind))
        # A workflow's branches may share more commits than they did, and so end a little sooner.
        is_reached = kind == "agent" or len(world.lines("moments")) > moment
        assert codes.count(KILLED) == is_reached and BUSY not in codes, moments[moment]
        assert sent == requests, moments[moment]


def test_processes_that_race_do_everything_once(clean, tmp_path):
    kind, moments, requests = clean
    for race in range(4):
        (folder := tmp_path / str(race)).mkdir()
        world = World(folder, kind=kind)

        def launch(world=world):
            start = scenario.PROCESSES.Barrier(2)
            return [exit_code(process) for process in [spawn(world, start), spawn(world, start)]]

        _, sent = scenario.see_through(world, launch)
        assert sent == requests
        assert world.lines("moments").count("asking") == moments.count("asking")


class Freezing(World):
    def moment(self, name):
        if name == "asking":
            self.note("frozen", name)
            os.kill(os.getpid(), signal.SIGSTOP)


def test_a_live_owner_keeps_others_out_and_a_dead_one_does_not(tmp_path):
    world, owner = World(tmp_path), spawn(Freezing(tmp_path))
    try:
        while not world.lines("frozen") and owner.is_alive():
            time.sleep(0.005)
        assert exit_code(spawn(world)) == BUSY and world.lines("moments") == []
        assert asyncio.run(world.store().load("r")).status is Status.RUNNING
    finally:
        owner.kill()
    assert exit_code(owner) == KILLED
    assert asyncio.run(world.store().load("r")).status is Status.RESUMABLE
    assert BUSY not in one_at_a_time(world)[0]
