"""What a tool may know about the run that calls it."""

from __future__ import annotations

import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

from synaptum.values.deltas import Progress
from synaptum.values.messages import ToolCall, ToolResult, Value

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    DepsT = TypeVar("DepsT", default=Any)
else:  # Defaults came to `typing` in Python 3.13.
    DepsT = typing.TypeVar("DepsT")


class ToolContext(Value, Generic[DepsT], frozen=True, kw_only=True):
    """Give a tool a parameter of this type to receive it. The model never sees that parameter.

    Attributes:
        run_id: With `step_id`, all that `control.answer` needs to answer a `Wait` of this call.
        step_id: The call's step in that run, such as `000001-tool`.
        idempotency_key: The same at every attempt at this call, and different for every other
            call. Pass it to any outside system that takes one.
        deps: The session's `deps`: clients, connections, the current user. Write
            `ToolContext[MyDeps]` to tell your type checker what it is.
    """

    run_id: str = ""
    step_id: str = ""
    idempotency_key: str = ""
    deps: DepsT = None  # type: ignore[assignment]
    _invocation: Invocation | None = None

    @property
    def _run(self) -> Any:
        return self._invocation and self._invocation.run

    @property
    def tool(self) -> Any:
        """The `Tool` that is being called, for a gateway that wants to know its risk."""
        return self._invocation.tool if self._invocation else None

    def progress(self, text: str) -> None:
        """Tell whoever streams or follows the run how the call is going, as in "12 of 40".

        It returns at once, works from plain and async tools alike, and is not journaled.

        Args:
            text: The report. The model never sees it.
        """
        if self._invocation is not None:
            self._invocation.run.report(
                Progress(str(text), run_id=self.run_id, step_id=self.step_id)
            )

    def __repr__(self) -> str:
        return f"ToolContext(run_id={self.run_id!r}, step_id={self.step_id!r})"


@dataclass(slots=True, eq=False)
class Invocation:
    """One attempt at a call, as the runtime and its own gateways know it.

    Attributes:
        call: The call as it was journaled, and `values` what it was validated and approved as.
        run: The run, for built-in tools.
        typed: Whether the result is for code to read, and not for a model.
        result: What the function returned, from the moment that it does.
    """

    tool: Any
    call: ToolCall
    values: dict[str, Any]
    run: Any
    typed: bool = False
    result: ToolResult | None = None
