"""What the kits share."""

from __future__ import annotations

import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from synaptum import ConfigurationError, RunState
from synaptum.stores import Checkpointer

T = TypeVar("T")
Maker = Callable[[], T | Awaitable[T]]


class Place(NamedTuple):
    """A step among all the runs of a store."""

    run_id: str
    step_id: str

    @property
    def number(self) -> int:
        return int(self.step_id.partition("-")[0])

    def __str__(self) -> str:
        return f"step {self.step_id} of run {self.run_id!r}"


def record_head(body: bytes) -> tuple[str, int | None]:
    """The kind of a stored record, and the number of its step if it has one."""
    record = json.loads(body)
    return record["kind"], record.get("step")


def family(run: RunState) -> Iterator[RunState]:
    """A run, and those of all its sub-agents."""
    yield run
    for child in run.children.values():
        yield from family(child)


async def resolved(value: T | Awaitable[T]) -> T:
    """The result of a user's function, plain or async."""
    return await value if inspect.isawaitable(value) else value


def require_function(name: str, value: Any, wanted: str) -> None:
    if not callable(value):
        raise ConfigurationError(
            f"{name} is of type {type(value).__name__}. Give a function that {wanted}."
        )


async def opened(make: Maker[Checkpointer]) -> Checkpointer:
    store = await resolved(make())
    if not isinstance(store, Checkpointer):
        raise ConfigurationError(
            f"The function that opens the store returned a {type(store).__name__}. "
            "It must return a Checkpointer."
        )
    return store


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
