"""Which run to work on, and with what."""

from __future__ import annotations

import secrets
from typing import Any

from synaptum.gateways.base import Gateway
from synaptum.journal.tree import root_id
from synaptum.stores.base import Checkpointer
from synaptum.stores.memory import MemoryCheckpointer
from synaptum.values.errors import ConfigurationError
from synaptum.values.text import preview

_LONGEST_ID = 200


class Session:
    """A run's id, its gateway and its store. The same id in the same store resumes that run.

    Args:
        run_id: Up to 200 printable characters. Random by default.
        gateway: What performs the calls. By default, the model that the environment names.
        checkpointer: Where the journal is kept. By default, in this session's memory.
        deps: Anything that tools, policies and instructions need. It is never journaled.
        accept_changes: Go on although the agent's model, tools, instructions or output type are
            not those that the run had. The journal records what was accepted.
    """

    def __init__(
        self,
        run_id: str | None = None,
        gateway: Gateway | None = None,
        checkpointer: Checkpointer | None = None,
        *,
        deps: Any = None,
        accept_changes: bool = False,
    ) -> None:
        if gateway is not None and not hasattr(gateway, "invoke_model"):
            raise ConfigurationError(
                f"{gateway!r} is not a gateway. The order is Session(run_id, gateway, "
                "checkpointer), and a provider goes inside LocalGateway(...)."
            )
        if checkpointer is not None and not hasattr(checkpointer, "claim"):
            raise ConfigurationError(
                f"{checkpointer!r} is not a store. For a file, use SqliteCheckpointer(path)."
            )
        self.run_id = f"run-{secrets.token_hex(8)}" if run_id is None else checked_run_id(run_id)
        self.gateway = gateway
        self.checkpointer = MemoryCheckpointer() if checkpointer is None else checkpointer
        self.deps = deps
        self.accept_changes = accept_changes

    def __repr__(self) -> str:
        return f"Session({self.run_id!r}, checkpointer={self.checkpointer!r})"


def checked_run_id(run_id: object) -> str:
    if isinstance(run_id, str) and root_id(run_id) != run_id:
        raise ConfigurationError(
            f"{run_id!r} is the id of a sub-agent's run, which only goes with its parent's. "
            f"Use {root_id(run_id)!r}."
        )
    is_text = isinstance(run_id, str) and run_id.strip() and run_id.isprintable()
    if is_text and len(str(run_id)) <= _LONGEST_ID:
        return str(run_id)
    raise ConfigurationError(
        f"{preview(repr(run_id))} cannot be a run id. "
        f"Use a string of 1 to {_LONGEST_ID} printable characters."
    )
