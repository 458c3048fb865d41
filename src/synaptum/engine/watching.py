"""The one hook for tracing. While it is unset, it costs a run a comparison with `None`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from synaptum.gateways.base import Gateway


class Watch(Protocol):
    """Follows one stretch of work on one run. Replayed steps never reach its gateway."""

    def wrap(self, gateway: Gateway) -> Gateway: ...

    def end(self, error: BaseException | None) -> None:
        """`error` is whatever stopped the work short."""


begin: Callable[[str, str, Watch | None], Watch] | None = None
"""Called with the agent's name, the run's id and the parent run's watch."""
