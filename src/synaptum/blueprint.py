"""From what users write, in its several forms, to the one form that the engine takes."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from synaptum.engine.job import Blueprint
from synaptum.journal.codec import encode
from synaptum.tools.tool import by_name
from synaptum.values.errors import ConfigurationError, JournalError
from synaptum.values.messages import Content, Message, Role, Text, Value
from synaptum.values.requests import Request, ToolDefinition
from synaptum.values.text import well_formed
from synaptum.values.verdicts import Budget, Policy

if TYPE_CHECKING:
    from synaptum.agent import Agent
    from synaptum.tools.output import Output

Instructions = str | Callable[..., str | Awaitable[str | None] | None] | None
TaskInput = str | Content | Sequence[str | Content] | None
ValueT = TypeVar("ValueT", bound=Value)


def blueprint(agent: Agent[Any], default_model: object = None) -> Blueprint:
    # A property is read once per model step, so it must not be read here.
    computed = inspect.isdatadescriptor(getattr(type(agent), "instructions", None))
    static = None if computed else agent.instructions
    output = agent._output

    async def system(deps: Any) -> str | None:
        return _system(await _instructions(agent.instructions, deps), output)

    prefix = Request(
        model=agent.model or (default_model if isinstance(default_model, str) else None),
        system=None if callable(static) else _system(static, output),
        tools=[ToolDefinition(t.name, t.description, t.parameters) for t in agent.tools],
        output=output.format if output else None,
        sampling=agent.sampling,
    )
    return Blueprint(
        name=agent.name,
        prefix=_as_journaled(prefix, "Agent"),
        dynamic=computed or callable(static),
        system=system,
        tools=by_name(agent.tools),
        output=output,
        policies=policies_of(agent.policy),
        limits=agent.limits,
    )


async def _instructions(instructions: Instructions, deps: Any) -> str | None:
    if not callable(instructions):
        return instructions
    text = instructions(deps) if inspect.signature(instructions).parameters else instructions()
    return await text if inspect.isawaitable(text) else text


def _system(instructions: str | None, output: Output | None) -> str | None:
    require("instructions", instructions, str | None, "a string")
    text = "\n\n".join(filter(None, (instructions, output.instructions if output else None)))
    return well_formed(text) or None


def output_of(annotation: Any) -> Output | None:
    if annotation is None or annotation is str:
        return None
    from synaptum.tools.output import Output  # Imports pydantic, which is slow.

    return Output(annotation)


def policies_of(policy: Policy | Sequence[Policy] | None) -> tuple[Policy, ...]:
    if policy is None:
        return ()
    policies = tuple(policy) if isinstance(policy, Sequence) else (policy,)
    for each in policies:
        if not callable(each):
            require("policy", each, Budget, "a function, budget(...), or a list of them")
    return policies


def content_of(task: TaskInput) -> tuple[Content, ...] | None:
    if task is None:
        return None
    items = task if isinstance(task, (list, tuple)) else [task]
    parts: list[Any] = [Text(well_formed(i)) if isinstance(i, str) else i for i in items]
    for part in parts:
        require("task", part, Content, "text, or a list of text, Image and Document")
    if all(isinstance(part, Text) and not part.text.strip() for part in parts):
        raise ConfigurationError("The task is empty. Give some text, or None to resume a run.")
    message = _as_journaled(Message(Role.USER, tuple(parts)), "The task")
    return cast("tuple[Content, ...]", message.content)


def _as_journaled(value: ValueT, what: str) -> ValueT:
    """A value as a journal gives it back, so that the two can be compared."""
    try:
        return msgspec.json.decode(encode(value), type=type(value))
    except (JournalError, msgspec.ValidationError) as error:
        raise ConfigurationError(
            f"{what} has a value of the wrong type: {error.__cause__ or error}."
        ) from error


def require(name: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise ConfigurationError(f"{name} is of type {type(value).__name__}. Give {wanted}.")
