"""All that an agent's model may call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from synaptum.tools.built_in import catalogue_tools, recall_tool
from synaptum.tools.delegates import RemoteAgent, local_tool, remote_tool
from synaptum.tools.tool import AnyTool, by_name
from synaptum.values.errors import ConfigurationError
from synaptum.values.requests import ToolDefinition
from synaptum.values.verdicts import Risk


class Toolbox:
    """Making one is slow, so an agent keeps it for as long as its settings stay the same.

    Attributes:
        tools: By name, with those of the catalogue and a stand-in for each delegate.
        children: The local delegates, by the name of their stand-in.
        safe: The names of the tools and remote agents that may run side by side.
        shown: What the model is told of.
    """

    def __init__(
        self,
        tools: Sequence[AnyTool],
        delegates: Sequence[Any],
        catalogue: Sequence[AnyTool],
        recall: bool,
    ) -> None:
        self.made_from = (tools, delegates, catalogue, recall)
        built_in = [*catalogue_tools(by_name(catalogue).values())] if catalogue else []
        built_in += [recall_tool()] if recall else []
        stand_ins = [(_stand_in(each), each) for each in delegates]
        offered = by_name([*tools, *(made for made, _ in stand_ins), *built_in])
        self.tools = by_name([*offered.values(), *catalogue])
        self.children = {t.name: d for t, d in stand_ins if not isinstance(d, RemoteAgent)}
        self.safe = {
            name
            for name, each in self.tools.items()
            if each.risk is Risk.READ and (each.idempotent or each.remote)
        }
        self.shown: Sequence[ToolDefinition] = [
            ToolDefinition(each.name, each.description, each.parameters)
            for each in offered.values()
        ]


def _stand_in(delegate: Any) -> AnyTool:
    if isinstance(delegate, RemoteAgent):
        return remote_tool(delegate)
    if not hasattr(delegate, "_as_spec"):
        raise ConfigurationError(f"delegates takes agents, and {delegate!r} is not one.")
    about = delegate.description or f"Hand a task to the {delegate.name} agent."
    return local_tool(delegate.name, about)
