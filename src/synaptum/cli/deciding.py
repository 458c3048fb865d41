"""The commands that answer a run. They record a decision, and run nothing themselves."""

from __future__ import annotations

import getpass
from typing import Annotated

import typer

from synaptum import ApprovalStep, Happened, NotHappened, RunState, Status, control
from synaptum.cli.errors import CommandError
from synaptum.cli.layout import arguments
from synaptum.cli.store import RunArgument, StoreOption, opened
from synaptum.cli.terminal import Terminal
from synaptum.journal.tree import root_id
from synaptum.stores import Checkpointer

StepArgument = Annotated[str, typer.Argument(metavar="STEP", help="Such as 000001-tool.")]
ByOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who decides. By default, your login name.")
]
ReasonOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the journal.")]

_NEXT = {
    Status.RUNNING: "The run's process will act on it before its next step.",
    Status.RESUMABLE: "Run the agent again with the run id {root} to go on.",
    Status.FAILED: "Run the agent again with the run id {root} to go on.",
    Status.WAITING: "The run still waits for an approval: see `synaptum pending`.",
    Status.UNCERTAIN: "The run still has an unknown effect: see `synaptum pending`.",
    Status.CANCELLED: "The run is cancelled.",
    Status.FINISHED: "The run has finished.",
}


async def approve(
    run_id: RunArgument,
    step_id: StepArgument,
    by: ByOption = None,
    reason: ReasonOption = None,
    setting: StoreOption = None,
) -> None:
    """Let a waiting call run, once."""
    async with opened(setting, run_id) as store:
        await control.approve(store, run_id, step_id, by=_signer(by), reason=reason)
        await _confirm_decision(store, run_id, step_id)


async def deny(
    run_id: RunArgument,
    step_id: StepArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. The model reads it.")],
    by: ByOption = None,
    setting: StoreOption = None,
) -> None:
    """Refuse a waiting call for good."""
    async with opened(setting, run_id) as store:
        await control.deny(store, run_id, step_id, by=_signer(by), reason=reason)
        await _confirm_decision(store, run_id, step_id)


async def settle(
    run_id: RunArgument,
    step_id: StepArgument,
    happened: Annotated[
        str | None, typer.Option(metavar="RESULT", help="It took place. The model gets RESULT.")
    ] = None,
    not_happened: Annotated[
        bool, typer.Option("--not-happened", help="It did not. The tool is attempted again.")
    ] = False,
    attempt: Annotated[
        int, typer.Option(metavar="N", min=1, help="The attempt that you looked into.")
    ] = 1,
    by: ByOption = None,
    reason: ReasonOption = None,
    setting: StoreOption = None,
) -> None:
    """Say whether an unknown effect happened."""
    if (happened is not None) == not_happened:
        raise CommandError("Give either --happened RESULT or --not-happened.")
    if happened is not None and happened.startswith("--"):
        raise CommandError(f"--happened needs the tool's result, and was given {happened}.")
    outcome = NotHappened() if not_happened else Happened(happened)
    async with opened(setting, run_id) as store:
        _require_attempt(await store.load(run_id), step_id, attempt)
        await control.settle(
            store, run_id, step_id, outcome, by=_signer(by), reason=reason, attempt=attempt
        )
        more = await _what_next(store, run_id)
    said = "did not happen" if not_happened else "happened"
    Terminal().line(f"Settled: attempt {attempt} at {step_id} {said}. {more}")


async def cancel(
    run_id: RunArgument,
    by: ByOption = None,
    reason: ReasonOption = None,
    setting: StoreOption = None,
) -> None:
    """End a run's current task.

    A call in flight finishes, and no other starts.
    """
    async with opened(setting, run_id) as store:
        await control.cancel(store, run_id, by=_signer(by), reason=reason)
        is_over = (await store.load(root_id(run_id))).status is Status.CANCELLED
        more = "" if is_over else await _what_next(store, run_id)
    Terminal().line(f"Cancelled {run_id}. {more}")


async def _confirm_decision(store: Checkpointer, run_id: str, step_id: str) -> None:
    """Read back from the journal, since an earlier decision to the same effect would stand."""
    out = Terminal()
    for step in (await store.load(run_id)).steps:
        if isinstance(step, ApprovalStep) and step.step_id == step_id:
            out.line(f"{'Approved' if step.approved else 'Denied'} by {step.by}: {step.call.name}")
            arguments(out, step.call.arguments)
    out.line(await _what_next(store, run_id))


async def _what_next(store: Checkpointer, run_id: str) -> str:
    """It is the root that is resumed, and another of its sub-agents may be waiting too."""
    root = await store.load(root_id(run_id))
    if root.status is Status.RUNNING and (await store.load(run_id)).status is not Status.RUNNING:
        return f"Other sub-agents are still at work. When {root.run_id} stops, run it again."
    return _NEXT[root.status].format(root=root.run_id)


def _require_attempt(run: RunState, step_id: str, attempt: int) -> None:
    for each in run.pending:
        is_this = (each.kind, each.run_id, each.step_id) == ("effect", run.run_id, step_id)
        if is_this and each.attempt != attempt:
            raise CommandError(
                f"The unknown effect of {step_id} is attempt {each.attempt}, not {attempt}, so "
                f"nothing was settled. Look into that one, then add --attempt {each.attempt}."
            )


def _signer(by: str | None) -> str:
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError, ImportError):
        raise CommandError("This account has no login name. Say who decides with --by.") from None
