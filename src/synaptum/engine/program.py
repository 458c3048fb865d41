"""A workflow's function, run against its journal.

The journal holds each call as it was made and each result as it came, in one order. The function
is taken through that order one entry at a time, whether the entry is new or was written before a
crash. So it sees the same things happen in the same order every time, and makes the same calls.
"""

from __future__ import annotations

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from synaptum.engine.decide import Local
from synaptum.engine.owner import Owner
from synaptum.engine.spec import AgentSpec
from synaptum.journal.records import CallChosen
from synaptum.journal.state import Call
from synaptum.tools.tool import AnyTool
from synaptum.values.errors import ConfigurationError
from synaptum.values.messages import ToolCall
from synaptum.values.text import preview

GRACE = 5.0
"""How long a replay waits for a branch that is slow to make the call that the journal has next."""

# Enough turns of the event loop for a result to pass through nested tasks to their next call.
_TURNS_TO_SETTLE = 24


@dataclass(eq=False)
class Made:
    """A call that the function has made and is waiting for."""

    tool: AnyTool
    arguments: dict[str, Any]
    child: Callable[[], AgentSpec] | None
    future: asyncio.Future[Call]
    is_from_main: bool
    number: int | None = None

    def is_the(self, call: Call) -> bool:
        recorded = call.proposed or call.call
        is_alike = (self.tool.name, self.child is not None) == (recorded.name, call.kind == "child")
        return is_alike and self.arguments == recorded.arguments


class Program:
    """Attributes:
    made: The calls that have been matched with the journal and have no result, by step number.
    """

    def __init__(
        self,
        spec: AgentSpec,
        owner: Owner,
        local: Local,
        wake: Callable[[], None],
        deps: Any,
        default_model: object,
    ) -> None:
        assert spec.code is not None
        self.run_id, self.deps, self.default_model = owner.claim.run_id, deps, default_model
        self.made: dict[int, Made] = {}
        self._owner, self._task, self._local, self._wake = owner, owner.state.task, local, wake
        self._unmatched: deque[Made] = deque()
        self._position, self._is_closed = 0, False
        self._stirred = asyncio.Event()
        self._main = asyncio.create_task(spec.code(self, self._task.content))
        self._main.add_done_callback(self._stir)

    async def call(
        self, tool: AnyTool, arguments: dict[str, Any], child: Callable[[], AgentSpec] | None = None
    ) -> Call:
        """For the function: make a call, and wait for its result."""
        if self._is_closed:  # As from a `finally` block, while the run is being suspended.
            raise asyncio.CancelledError
        future = asyncio.get_running_loop().create_future()
        made = Made(tool, arguments, child, future, asyncio.current_task() is self._main)
        self._unmatched.append(made)
        self._stir()
        try:
            return await made.future
        except asyncio.CancelledError:
            self._drop(made)
            raise

    @property
    def answer(self) -> str:
        return self._main.result()

    async def catch_up(self) -> None:
        """Give the function all that the journal has for it, and journal the calls that it
        makes."""
        chosen = self._task.chosen
        while self._position < len(chosen) or (self._unmatched and self._may_go_on()):
            if self._position == len(chosen):
                await self._record()
                continue
            call, self._position = chosen[self._position], self._position + 1
            if made := self.made.pop(call.number, None):
                await self._deliver(made, call)
            else:
                await self._match(call)
        if self._main.done():
            self._require_success()
            for made in self.made.values():
                self._drop(made)
        is_waiting = len(self.made) > len(self._local.dropped)
        self._local.code = "returned" if self._main.done() else "waiting" if is_waiting else "busy"

    async def settle(self) -> bool:
        """Let the function run as far as it can, and say whether it had anything more to do."""
        self._stirred.clear()
        for _ in range(_TURNS_TO_SETTLE):
            await asyncio.sleep(0)
        return self._stirred.is_set()

    async def close(self) -> None:
        """Cancel the function. `except Exception` does not catch that, and it can start nothing."""
        self._is_closed = True
        self._main.cancel()
        for made in (*self.made.values(), *self._unmatched):
            made.future.cancel()
        if not self._main.done():
            await asyncio.wait([self._main], timeout=GRACE)
        if self._main.done() and not self._main.cancelled():
            self._main.exception()

    def _may_go_on(self) -> bool:
        return not (self._main.done() or self._task.cancel)

    def _stir(self, _: object = None) -> None:
        self._stirred.set()
        self._wake()

    def _drop(self, made: Made) -> None:
        if made.number in self.made and made.number not in self._local.dropped:
            self._local.dropped.add(made.number)
            self._local.parked.pop(made.number, None)
            self._stir()

    async def _record(self) -> None:
        first = len(self._owner.state.steps)
        await self._owner.hold(
            *(
                CallChosen(step, ToolCall("", made.tool.name, made.arguments), bool(made.child))
                for step, made in enumerate(self._unmatched, first)
            )
        )

    async def _deliver(self, made: Made, call: Call) -> None:
        self._local.dropped.discard(call.number)
        if not made.future.done():
            made.future.set_result(call)
        if self.made or self._unmatched:  # Other branches must not get ahead of this one.
            await self.settle()

    async def _match(self, call: Call) -> None:
        deadline = time.monotonic() + GRACE
        while not (made := next((each for each in self._unmatched if each.is_the(call)), None)):
            is_stuck = self._unmatched and (
                self._unmatched[-1].is_from_main or time.monotonic() >= deadline
            )
            if is_stuck or self._main.done():
                await self.settle()
                if not any(each.is_the(call) for each in self._unmatched):
                    raise self._mismatch(call)
                continue
            self._stirred.clear()
            is_busy = not (self._unmatched or self.made)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if is_busy else GRACE):
                    await self._stirred.wait()
            if not is_busy and not self._stirred.is_set():
                raise self._mismatch(call)
        self._unmatched.remove(made)
        made.number, self.made[call.number] = call.number, made
        if made.future.cancelled():
            self._drop(made)

    def _require_success(self) -> None:
        if self._main.cancelled():
            raise ConfigurationError(
                f"The workflow of run {self.run_id!r} let out a CancelledError of its own."
            )
        self._main.result()

    def _mismatch(self, call: Call) -> ConfigurationError:
        if self._main.done():
            self._require_success()
        recorded, now = call.proposed or call.call, "returns" if self._main.done() else "waits"
        if self._unmatched:
            now = f"calls {_shown(self._unmatched[0].tool.name, self._unmatched[0].arguments)}"
        return ConfigurationError(
            f"The workflow of run {self.run_id!r} now {now}, but step {call.id} of its journal is "
            f"{_shown(recorded.name, recorded.arguments)}. Nothing was run. Resume it with the "
            "code that it had, or cancel it. If the code is the same, it must depend on the clock, "
            "on randomness or on I/O: move that into a tool."
        )


def _shown(name: str, arguments: dict[str, Any]) -> str:
    return f"{name}({preview(json.dumps(arguments, ensure_ascii=False), 300)})"
