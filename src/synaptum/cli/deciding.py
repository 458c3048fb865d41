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

StepArgument = Annotated[str, typer.Argument(metavar="STEP", help="Such as 000001-tool.")]
ByOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who decides. By default, your login name.")
]
ReasonOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the journal.")]

_NEXT = {
    Status.RUNNING: "The run's process will act on it before its next step.",
    Status.RESUMABLE: "Run the agent again with this run id to go on.",
    Status.FAILED: "Run the agent again with this run id to go on.",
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
        _confirm_decision(await store.load(run_id), step_id)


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
        _confirm_decision(await store.load(run_id), step_id)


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
        run = await store.load(run_id)
    said = "did not happen" if not_happened else "happened"
    Terminal().line(f"Settled: attempt {attempt} at {step_id} {said}. {_NEXT[run.status]}")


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
        run = await store.load(run_id)
    more = "" if run.status is Status.CANCELLED else _NEXT[run.status]
    Terminal().line(f"Cancelled {run_id}. {more}")


def _confirm_decision(run: RunState, step_id: str) -> None:
    """Read back from the journal, since an earlier decision to the same effect would stand."""
    out = Terminal()
    for step in run.steps:
        if isinstance(step, ApprovalStep) and step.step_id == step_id:
            out.line(f"{'Approved' if step.approved else 'Denied'} by {step.by}: {step.call.name}")
            arguments(out, step.call.arguments)
    out.line(_NEXT[run.status])


def _require_attempt(run: RunState, step_id: str, attempt: int) -> None:
    for each in run.pending:
        if (each.kind, each.step_id) == ("effect", step_id) and each.attempt != attempt:
            raise CommandError(
                f"The unknown effect of {step_id} is attempt {each.attempt}, not {attempt}, so "
                f"nothing was settled. Look into that one, then add --attempt {each.attempt}."
            )


def _signer(by: str | None) -> str:
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError, ImportError):
        raise CommandError("This account has no login name. Say who decides with --by.") from None
