"""A workflow's calls in a replay: which recorded call each one is, and when it may end.

Branches that run side by side take their step numbers in the order in which they get there. So a
call is known by its tool and arguments, and results are held back until their recorded turn.
"""

from __future__ import annotations

import asyncio
import json
from collections import defaultdict, deque
from typing import Any

from synaptum.extending import preview
from synaptum.testing.common import Place
from synaptum.testing.difference import Comparison
from synaptum.testing.replay.recording import Recording

PATIENCE = 5.0
"""For how many seconds of standstill a result waits for a call that the code has yet to make."""


class Branches:
    """Those of one task. Unless it says otherwise, a place is one of the recording."""

    def __init__(self, root: str, recording: Recording, comparison: Comparison) -> None:
        self._root, self._recording, self._comparison = root, recording, comparison
        self._matched: dict[tuple[str, int], Place] = {}
        self._unmade: defaultdict[tuple[str, str], deque[Place]] = defaultdict(deque)
        self._turns: defaultdict[str, deque[tuple[int, Place]]] = defaultdict(deque)
        self._ended: set[Place] = set()
        self._moved = asyncio.Event()
        self.keeps_order = True
        calls = {place: each for place, each in recording.items() if each.chosen}
        for place, each in calls.items():
            self._unmade[place.run_id, self._name(each.chosen or {})].append(place)
        awaited = [(c.ended, p) for p, c in calls.items() if c.ended and not c.is_dropped]
        for ended, place in sorted(awaited):
            self._turns[place.run_id].append((ended, place))

    def run(self, run_id: str) -> str:
        """The recorded run that a run of the replay stands for."""
        return run_id if run_id == self._root else "/".join(self.place(*run_id.rsplit("/", 1)))

    def place(self, run_id: str, step_id: str) -> Place:
        """The recorded step that a step of the replay stands for."""
        number = Place(run_id, step_id).number
        return self._matched.get((run_id, number)) or Place(self.run(run_id), step_id)

    def match(self, run_id: str, number: int, call: dict[str, Any]) -> bool:
        """Note a call that the replay has made, and return whether the recording has it."""
        run = self.run(run_id)
        same = self._unmade.get((run, self._name(call)))
        is_found = bool(same)
        self._matched[run_id, number] = same.popleft() if same else Place(run, f"{number:06d}-new")
        return is_found

    def next_unmade(self, run: str) -> str | None:
        left = [same[0] for (each, _), same in self._unmade.items() if each == run and same]
        if not left:
            return None
        return f"{shown(self._recording[min(left)].chosen or {})} in {min(left)}"

    def end(self, run_id: str, number: int) -> None:
        """Note that a step of the replay has its result."""
        if place := self._matched.get((run_id, number)):
            self._ended.add(place)

    def stir(self) -> None:
        self._moved.set()
        self._moved = asyncio.Event()

    async def turn(self, place: Place) -> Place | None:
        """Wait for the calls that ended before this one. Return one that never does."""
        recorded = self._recording.get(place)
        mine, turns = recorded and recorded.ended, self._turns[place.run_id]
        while self.keeps_order:
            while turns and turns[0][1] in self._ended:
                turns.popleft()
            if not turns or (mine and turns[0][0] >= mine):
                break
            awaited = turns[0][1]
            try:
                await asyncio.wait_for(self._moved.wait(), PATIENCE)
            except TimeoutError:
                return awaited
        return None

    def _name(self, call: dict[str, Any]) -> str:
        arguments = json.dumps(call.get("arguments", {}), ensure_ascii=False, sort_keys=True)
        return f"{call['name']} {self._comparison.masked(arguments)}"


def shown(call: dict[str, Any]) -> str:
    arguments = json.dumps(call.get("arguments", {}), ensure_ascii=False)
    return f"{call['name']}({preview(arguments, 300)})"
