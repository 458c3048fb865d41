"""Journals in one SQLite file, shared by the processes of one machine."""

from synaptum.stores.sqlite.store import SqliteCheckpointer

__all__ = ["SqliteCheckpointer"]
