"""Journals in PostgreSQL. Only making a store imports psycopg."""

from synaptum.stores.postgres.store import PostgresCheckpointer

__all__ = ["PostgresCheckpointer"]
