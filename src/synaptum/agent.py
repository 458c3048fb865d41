"""An agent: what it is told, what it may use, and how far it may go."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Generic, overload

from synaptum.blueprint import (
    Instructions,
    TaskInput,
    Toolbox,
    blueprint,
    content_of,
    output_of,
    policies_of,
    require,
)
from synaptum.context.compaction import Compaction
from synaptum.engine.driver import drive
from synaptum.engine.job import Order, Shared
from synaptum.gateways.environment import gateway_from_environment
from synaptum.run import Run
from synaptum.session import Session
from synaptum.tools.delegates import RemoteAgent
from synaptum.tools.tool import AnyTool, by_name
from synaptum.values.deltas import Delta
from synaptum.values.errors import ConfigurationError
from synaptum.values.limits import Limits
from synaptum.values.requests import Sampling
from synaptum.values.steps import (
    ApprovalStep,
    DelegateStep,
    FinalStep,
    ModelStep,
    OutputT,
    ToolStep,
)
from synaptum.values.text import well_formed
from synaptum.values.verdicts import Policy

WorkStep = ModelStep | ToolStep | DelegateStep | ApprovalStep
_LIMITS = Limits()
_SAMPLING = Sampling()


class Agent(Generic[OutputT]):
    """An agent holds no run's state, so one can serve any number of runs at once.

    Args:
        name: Identifies the agent in journals.
        model: The model's name. By default, the gateway's.
        instructions: The system prompt, or a function, plain or async, that returns it. The
            function may take the session's `deps`, and is called once per model turn.
        tools: Functions decorated with `@tool`.
        catalogue: More tools, which the model searches for instead of being shown them all.
        delegates: Agents that it may hand a task to.
        description: What this agent is for, as told to one that has it as a delegate.
        output: The type of the answer: anything that pydantic validates. By default, text.
        policy: A rule or budget from `synaptum.policies`, a function of your own, or a list.
        limits: The bounds of one task.
        sampling: Temperature, token limit and the like.
        compaction: Keeps a long run's context small. It turns `recall` on.
        recall: Gives the model a tool to read back what was cut or masked.
    """

    @overload
    def __init__(
        self: Agent[str],
        name: str,
        *,
        model: str | None = None,
        instructions: Instructions = None,
        tools: Iterable[AnyTool] = (),
        catalogue: Iterable[AnyTool] = (),
        delegates: Iterable[Agent[Any] | RemoteAgent] = (),
        description: str | None = None,
        output: None = None,
        policy: Policy | Sequence[Policy] | None = None,
        limits: Limits = ...,
        sampling: Sampling = ...,
        compaction: Compaction | None = None,
        recall: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self,
        name: str,
        *,
        model: str | None = None,
        instructions: Instructions = None,
        tools: Iterable[AnyTool] = (),
        catalogue: Iterable[AnyTool] = (),
        delegates: Iterable[Agent[Any] | RemoteAgent] = (),
        description: str | None = None,
        output: type[OutputT],
        policy: Policy | Sequence[Policy] | None = None,
        limits: Limits = ...,
        sampling: Sampling = ...,
        compaction: Compaction | None = None,
        recall: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self: Agent[Any],
        name: str,
        *,
        model: str | None = None,
        instructions: Instructions = None,
        tools: Iterable[AnyTool] = (),
        catalogue: Iterable[AnyTool] = (),
        delegates: Iterable[Agent[Any] | RemoteAgent] = (),
        description: str | None = None,
        output: object,
        policy: Policy | Sequence[Policy] | None = None,
        limits: Limits = ...,
        sampling: Sampling = ...,
        compaction: Compaction | None = None,
        recall: bool = False,
    ) -> None: ...
    def __init__(
        self,
        name: str,
        *,
        model: str | None = None,
        instructions: Instructions = None,
        tools: Iterable[AnyTool] = (),
        catalogue: Iterable[AnyTool] = (),
        delegates: Iterable[Agent[Any] | RemoteAgent] = (),
        description: str | None = None,
        output: Any = None,
        policy: Policy | Sequence[Policy] | None = None,
        limits: Limits = _LIMITS,
        sampling: Sampling = _SAMPLING,
        compaction: Compaction | None = None,
        recall: bool = False,
    ) -> None:
        require("name", name, str, "a string")
        require("model", model, str | None, "a model's name; a provider goes in LocalGateway")
        require("limits", limits, Limits, "Limits(...)")
        require("sampling", sampling, Sampling, "Sampling(...)")
        require("compaction", compaction, Compaction | None, "Compaction(...)")
        require("delegates", delegates, Iterable, "a list of agents")
        require("description", description, str | None, "a string")
        if not callable(instructions):
            require("instructions", instructions, str | None, "a string or a function")
        self.name, self.model = name, model
        # A subclass may have its own, as an attribute or a property.
        if instructions is not None or not hasattr(type(self), "instructions"):
            self.instructions: Instructions = instructions
        self.tools: tuple[AnyTool, ...] = tuple(by_name(tools).values())
        self.policy, self.limits, self.sampling = policy, limits, sampling
        self.catalogue: tuple[AnyTool, ...] = tuple(by_name(catalogue).values())
        self.delegates = tuple(delegates)
        self.description, self.compaction, self.recall = description, compaction, recall
        self._output = output_of(output)
        self._toolbox = Toolbox(self)
        policies_of(policy)  # Fails now, and not at the first run.

    def run(
        self,
        task: TaskInput = None,
        *,
        session: Session | None = None,
        follow_up: bool = False,
        message_id: str | None = None,
    ) -> Run[OutputT, WorkStep | FinalStep[OutputT]]:
        """Work on a task: iterate the result for each step, or await it for the last.

        Args:
            task: Text, or a list of text, images and documents. Leave it out to resume the run.
            session: The run's id, gateway and store.
            follow_up: Make the task the next message of the run's conversation.
            message_id: Names this message, so that sending it again resumes it.

        Raises:
            Suspended: The run needs a person.
            LimitExceeded: A limit or a policy ended it.
            RunBusy: Another process or task is running it.
        """
        return self._start(task, session, follow_up, message_id, streaming=False)

    def stream(
        self,
        task: TaskInput = None,
        *,
        session: Session | None = None,
        follow_up: bool = False,
        message_id: str | None = None,
    ) -> Run[OutputT, WorkStep | FinalStep[OutputT] | Delta]:
        """Like `run`, with the pieces of each reply among the steps as they arrive."""
        return self._start(task, session, follow_up, message_id, streaming=True)

    def run_sync(
        self,
        task: TaskInput = None,
        *,
        session: Session | None = None,
        follow_up: bool = False,
        message_id: str | None = None,
    ) -> FinalStep[OutputT]:
        """Like awaiting `run`, for a script that has no event loop."""
        run = self.run(task, session=session, follow_up=follow_up, message_id=message_id)
        if asyncio._get_running_loop() is not None and sys.platform != "emscripten":
            raise ConfigurationError(
                "run_sync cannot be used inside a running event loop, such as a notebook's. "
                "Use `await agent.run(...)`."
            )
        return asyncio.run(run)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _start(
        self,
        task: TaskInput,
        session: Session | None,
        follow_up: bool,
        message_id: str | None,
        *,
        streaming: bool,
    ) -> Run[OutputT, Any]:
        session = session or Session()
        require("session", session, Session, "Session(run_id, ...)")
        require("message_id", message_id, str | None, "a string")
        if follow_up and task is None and message_id is None:
            raise ConfigurationError("follow_up=True needs a task. To resume a run, leave it out.")
        order = Order(
            run_id=session.run_id,
            content=content_of(task),
            follow_up=follow_up,
            message_id=message_id and well_formed(message_id),
        )
        gateway = gateway_from_environment() if session.gateway is None else session.gateway
        if gateway is None:
            raise ConfigurationError(
                "There is no model to talk to. Set SYNAPTUM_BASE_URL and SYNAPTUM_MODEL, or pass "
                "Session(gateway=...); synaptum.testing has a scripted one."
            )
        shared = Shared(
            store=session.checkpointer,
            gateway=gateway,
            deps=session.deps,
            streaming=streaming,
            accept_changes=session.accept_changes,
            drive=drive,
        )
        return Run(drive(blueprint(self, getattr(gateway, "model", None)), order, shared))
