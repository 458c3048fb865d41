"""What a tool may know about the run that calls it."""

from __future__ import annotations

import typing
from typing import TYPE_CHECKING, Any, Generic

from synaptum.values.messages import Value

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    DepsT = TypeVar("DepsT", default=Any)
else:  # Defaults came to `typing` in Python 3.13.
    DepsT = typing.TypeVar("DepsT")


class ToolContext(Value, Generic[DepsT], frozen=True, kw_only=True):
    """Give a tool a parameter of this type to receive it. The model never sees that parameter.

    Attributes:
        idempotency_key: The same at every attempt at this call, and different for every other
            call. Pass it to any outside system that takes one.
        deps: The session's `deps`: clients, connections, the current user. Write
            `ToolContext[MyDeps]` to tell your type checker what it is.
    """

    run_id: str = ""
    step_id: str = ""
    idempotency_key: str = ""
    deps: DepsT = None  # type: ignore[assignment]
    # The agent's tool, and the arguments that were validated and approved for it.
    _bound: tuple[Any, dict[str, Any]] | None = None
    # The run, for built-in tools.
    _job: Any = None

    def __repr__(self) -> str:
        return f"ToolContext(run_id={self.run_id!r}, step_id={self.step_id!r})"
