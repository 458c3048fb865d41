"""From what users write, in its several forms, to the one form that the engine takes."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from synaptum.engine.job import Blueprint
from synaptum.journal.codec import encode
from synaptum.tools.built_in import catalogue_tools, recall_tool
from synaptum.tools.delegates import RemoteAgent, local_tool, remote_tool
from synaptum.tools.tool import AnyTool, by_name
from synaptum.values.errors import ConfigurationError, JournalError
from synaptum.values.messages import Content, Message, Role, Text, Value
from synaptum.values.requests import Request, ToolDefinition
from synaptum.values.text import well_formed
from synaptum.values.verdicts import Budget, Policy, Risk

if TYPE_CHECKING:
    from synaptum.agent import Agent
    from synaptum.tools.output import Output

Instructions = str | Callable[..., str | Awaitable[str | None] | None] | None
TaskInput = str | Content | Sequence[str | Content] | None
ValueT = TypeVar("ValueT", bound=Value)


class Toolbox:
    """All that an agent's model may call. Making it is slow, so the agent keeps it."""

    def __init__(self, agent: Agent[Any]) -> None:
        self.made_from = _tool_settings(agent)
        built_in = [*catalogue_tools(by_name(agent.catalogue).values())] if agent.catalogue else []
        built_in += [recall_tool()] if agent.recall or agent.compaction else []
        stand_ins = [(_delegate_tool(each), each) for each in agent.delegates]
        offered = by_name([*agent.tools, *(made for made, _ in stand_ins), *built_in])
        self.tools = by_name([*offered.values(), *agent.catalogue])
        self.built_in = frozenset(each.name for each in built_in)
        self.children = {t.name: d for t, d in stand_ins if not isinstance(d, RemoteAgent)}
        self.remotes = {t.name: d for t, d in stand_ins if isinstance(d, RemoteAgent)}
        self.safe = {n for n, t in self.tools.items() if t.idempotent and t.risk is Risk.READ}
        self.safe |= {name for name, remote in self.remotes.items() if remote.risk is Risk.READ}
        shown = [ToolDefinition(t.name, t.description, t.parameters) for t in offered.values()]
        self.definitions = _as_journaled(Request(tools=shown), "A tool").tools


def blueprint(agent: Agent[Any], default_model: object = None) -> Blueprint:
    if agent._toolbox.made_from != _tool_settings(agent):
        agent._toolbox = Toolbox(agent)
    box, output = agent._toolbox, agent._output
    # A property is read once per model step, so it must not be read here.
    computed = inspect.isdatadescriptor(getattr(type(agent), "instructions", None))
    static = None if computed else agent.instructions

    async def instructions(deps: Any) -> str | None:
        return _system(await _called(agent.instructions, deps), output)

    prefix = Request(
        model=agent.model or (default_model if isinstance(default_model, str) else None),
        system=None if callable(static) else _system(static, output),
        output=output.format if output else None,
        sampling=agent.sampling,
    )
    readers = [name for name, child in box.children.items() if _only_reads(child, set())]
    return Blueprint(
        name=agent.name,
        prefix=msgspec.structs.replace(_as_journaled(prefix, "Agent"), tools=box.definitions),
        instructions=instructions if computed or callable(static) else None,
        tools=box.tools,
        built_in=box.built_in,
        overlapping=frozenset([*box.safe, *readers]),
        delegates={name: partial(blueprint, d, default_model) for name, d in box.children.items()},
        remotes=box.remotes,
        output=output,
        policies=policies_of(agent.policy),
        limits=agent.limits,
        compaction=agent.compaction,
        recall="recall" in box.built_in,
    )


def _tool_settings(agent: Agent[Any]) -> object:
    recall = bool(agent.recall or agent.compaction)
    return (tuple(agent.tools), tuple(agent.delegates), tuple(agent.catalogue), recall)


def _delegate_tool(delegate: Agent[Any] | RemoteAgent) -> AnyTool:
    if isinstance(delegate, RemoteAgent):
        return remote_tool(delegate)
    if not hasattr(delegate, "_toolbox"):
        raise ConfigurationError(f"delegates takes agents, and {delegate!r} is not one.")
    about = delegate.description or f"Hand a task to the {delegate.name} agent."
    return local_tool(delegate.name, about)


def _only_reads(agent: Agent[Any] | RemoteAgent, above: set[Agent[Any]]) -> bool:
    if isinstance(agent, RemoteAgent):
        return False  # Stopping it halfway, as leaving the loop may, could lose its task's id.
    tools: Iterable[AnyTool] = (*agent.tools, *agent.catalogue)
    return all(each.risk is Risk.READ for each in tools) and (
        agent in above or all(_only_reads(each, above | {agent}) for each in agent.delegates)
    )


async def _called(instructions: Instructions, deps: Any) -> str | None:
    if not callable(instructions):
        return instructions
    parameters = inspect.signature(instructions).parameters.values()
    takes_deps = any(each.kind < each.KEYWORD_ONLY for each in parameters)
    text = instructions(deps) if takes_deps else instructions()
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
