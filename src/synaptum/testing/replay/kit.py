"""`replay_test`: taking an agent through a recording, task by task."""

from __future__ import annotations

import os
from typing import Any, cast

from synaptum import (
    Agent,
    BadAnswer,
    ConfigurationError,
    FinalStep,
    Gateway,
    LimitExceeded,
    ProviderError,
    Session,
    Suspended,
)
from synaptum.stores import Checkpointer
from synaptum.testing.common import described
from synaptum.testing.difference import Comparison, Ignored
from synaptum.testing.replay.player import Halt, Player, Stage
from synaptum.testing.replay.recording import read
from synaptum.testing.sources import as_it_stood, open_recording


async def replay_test(
    agent: Agent[Any],
    recording: Checkpointer | str | os.PathLike[str] | bytes,
    run_id: str | None = None,
    *,
    deps: Any = None,
    ignore: Ignored = (),
) -> int:
    """Check that an agent still makes the requests of a recorded run.

    Replies, tool results, decisions, answers and steering come from the recording, so no model is
    called, none of the agent's tools or hooks runs, and the recording is only read. Instructions,
    validation, policies, limits, local sub-agents and a workflow's code are those of today. An
    unfinished run is replayed as far as it got.

    Args:
        agent: The agent or workflow as it is now.
        recording: A store, the path of an exported run, or the bytes of one.
        run_id: Which run of the store. An export names its own.
        deps: The `deps` for its instructions and policies.
        ignore: Regular expressions for text that may differ, such as a date in the instructions.

    Returns:
        How many requests matched, counting each call of a workflow as one.

    Raises:
        AssertionError: The agent departs from the recording. The message shows the first place.
    """
    __tracebackhide__ = True
    if not isinstance(agent, Agent):
        raise ConfigurationError(
            f"agent is of type {type(agent).__name__}. The order is replay_test(agent, recording)."
        )
    comparison = Comparison(ignore)
    source, run_id = await open_recording(recording, run_id)
    run = await source.load(run_id)
    tasks, recordings = run.tasks, await read(source, run)
    store, requests = Stage(), 0
    for index, task in enumerate(tasks):
        if not task.steps:
            continue
        message: dict[str, Any] = {"task": list(task.message.content), "follow_up": index > 0}
        if run.is_workflow:  # Its tasks share nothing.
            store, message = Stage(), {"task": task.message.text}
        elif index and (tasks[index - 1].cancelled_by or tasks[index - 1].rewound_by):
            store, message = Stage(), {}
            await as_it_stood(source, run_id, task.steps[0].step_id, into=store)
        elif not index:
            message["history"] = run.imported
        player = Player(run_id, recordings[index], comparison, store)
        if not message:
            await player.steer(run_id, since=1)  # The copy has what came before the first step.
        session = Session(run_id, cast(Gateway, player), store, deps=deps, accept_changes=True)
        error = await _play(agent, message, session, player, run.is_workflow)
        if fault := _fault(player, error, finished=isinstance(task.steps[-1], FinalStep)):
            raise AssertionError(fault) from error
        requests += player.requests
    if not requests:
        raise ConfigurationError(
            f"Run {run_id!r} has no model call with an outcome, so there is nothing to replay."
        )
    return requests


async def _play(
    agent: Agent[Any], message: dict[str, Any], session: Session, player: Player, is_code: bool
) -> Exception | None:
    """Run one task as far as the recording goes, and return the error that stopped it, if any."""
    while True:
        matched = player.requests
        try:
            await agent.run(**message, session=session)
            return None
        except Suspended as suspended:  # The player has given every decision that was recorded.
            first = suspended.pending[0]
            player.ran_out = player.branches.place(first.run_id, first.step_id)
            return None
        except (Halt, BaseExceptionGroup):
            if not (player.fault or player.ran_out):
                raise
            return None
        except ProviderError as error:
            # It is a recorded failure, and someone may have resumed the run after it.
            if player.requests == matched:
                return error
        except Exception as error:
            if not (is_code or isinstance(error, (LimitExceeded, BadAnswer))):
                raise
            return error
        message = {}


def _fault(player: Player, error: Exception | None, *, finished: bool) -> str | None:
    if player.fault:
        return player.fault
    if player.ran_out and finished:
        return f"The agent now goes on to {player.ran_out}, which the recording does not have."
    # Where the recording runs out, the runs beside that one are stopped short.
    run_id = player.ran_out.run_id if player.ran_out else None
    missed = next((place for place in player.unplayed() if run_id in (None, place.run_id)), None)
    if error and (missed or finished):
        return f"The agent now stops before {missed or 'its answer'}. {described(error)}"
    return f"The recording has {missed}, which the agent no longer takes." if missed else None
