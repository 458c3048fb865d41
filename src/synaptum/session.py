"""Which run to work on, and with what."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import Any, cast

from synaptum.gateways.base import Gateway
from synaptum.gateways.local import LocalGateway, Provider
from synaptum.journal.tree import root_id
from synaptum.stores.base import Checkpointer
from synaptum.stores.memory import MemoryCheckpointer
from synaptum.values.errors import ConfigurationError
from synaptum.values.text import preview

_LONGEST_ID = 200
MOST_TAGS = 20


class Session:
    """A run's id, its gateway and its store. The same id in the same store resumes that run.

    Args:
        run_id: Up to 200 printable characters. Random by default.
        gateway: What performs the calls, or a provider from `synaptum.providers`. By default,
            the model that the agent or the environment names.
        checkpointer: Where the journal is kept. By default, in this session's memory.
        deps: Anything that tools, policies and instructions need. It is never journaled.
        accept_changes: Go on although the agent's model, tools, instructions or output type are
            not those that the run had. The journal records what was accepted.
        tags: Names and values to find and count a new run by, such as `{"customer": "42"}`. Its
            sub-agents' runs get them too. A run keeps the tags that it began with.
    """

    def __init__(
        self,
        run_id: str | None = None,
        gateway: Gateway | Provider | None = None,
        checkpointer: Checkpointer | None = None,
        *,
        deps: Any = None,
        accept_changes: bool = False,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        if hasattr(gateway, "complete") and not hasattr(gateway, "invoke_model"):
            gateway = LocalGateway(cast("Provider", gateway))
        if gateway is not None and not hasattr(gateway, "invoke_model"):
            raise ConfigurationError(
                f"{gateway!r} is not a gateway or a provider. The order is Session(run_id, "
                "gateway, checkpointer), and a model's name goes in Agent(model=...)."
            )
        if checkpointer is not None and not hasattr(checkpointer, "claim"):
            raise ConfigurationError(
                f"{checkpointer!r} is not a store. For a file, use SqliteCheckpointer(path)."
            )
        self.run_id = f"run-{secrets.token_hex(8)}" if run_id is None else checked_run_id(run_id)
        self.gateway = cast("Gateway | None", gateway)
        self.checkpointer = MemoryCheckpointer() if checkpointer is None else checkpointer
        self.deps = deps
        self.accept_changes = accept_changes
        self.tags: Mapping[str, str] = checked_tags(tags)

    def __repr__(self) -> str:
        return f"Session({self.run_id!r}, checkpointer={self.checkpointer!r})"


def checked_tags(tags: object) -> dict[str, str]:
    if tags is None:
        return {}
    if not isinstance(tags, Mapping) or len(tags) > MOST_TAGS:
        raise ConfigurationError(f'tags takes up to {MOST_TAGS} pairs, as in {{"customer": "42"}}.')
    for pair in tags.items():
        is_text = all(isinstance(each, str) and each.isprintable() for each in pair)
        if not (is_text and pair[0] and max(map(len, pair)) <= _LONGEST_ID):
            raise ConfigurationError(
                f"{preview(repr(pair))} cannot be a tag. Its name and value must be strings of up "
                f"to {_LONGEST_ID} printable characters. For a number, use str()."
            )
    return dict(tags)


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
