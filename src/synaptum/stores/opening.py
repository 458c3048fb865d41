"""Choosing a store from a path or a URL."""

from __future__ import annotations

import os

from synaptum.stores.base import Checkpointer
from synaptum.stores.sqlite import SqliteCheckpointer
from synaptum.values.errors import ConfigurationError


def open_store(path_or_url: str | os.PathLike[str]) -> Checkpointer:
    """The store that a setting names: the path of a SQLite file."""
    scheme, is_url, _ = str(path_or_url).partition("://")
    if is_url:
        raise ConfigurationError(
            f"There is no store for {scheme}:// URLs. Give the path of a SQLite file."
        )
    return SqliteCheckpointer(path_or_url)
