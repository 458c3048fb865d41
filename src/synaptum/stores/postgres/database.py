"""Sending one statement at a time, each a transaction of its own, over pooled connections."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool, PoolClosed, PoolTimeout

from synaptum.stores.postgres.address import Address
from synaptum.stores.postgres.failures import explain
from synaptum.values.errors import JournalError

SCHEMA_VERSION = 1
_MOST_CONNECTIONS = 8
_SECONDS_FOR_A_CONNECTION = 10
_SECONDS_FOR_AN_ANSWER = 60
_HAS_STORE = "SELECT 1 FROM pg_tables WHERE schemaname = 'synaptum' AND tablename = 'version'"

Rows = list[tuple[Any, ...]]


class _Disconnected(Exception):
    """The pool's connections are no good. The cause is the error that showed it."""


class Database:
    """All of it belongs to one event loop."""

    def __init__(self, address: Address) -> None:
        self.location = address.location
        # A prepared statement is session state, which a transaction pooler does not keep.
        self._settings: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
        self._settings |= address.parameters
        self._opening: asyncio.Task[AsyncConnectionPool] | None = None
        self._has_store = False
        self._creating = asyncio.Lock()

    async def query(self, statement: str, values: Mapping[str, Any] | None = None) -> Rows:
        """Run a statement, which must be safe to run twice."""
        try:
            async with asyncio.timeout(_SECONDS_FOR_AN_ANSWER):
                try:
                    return await self._send(statement, values)
                except _Disconnected:  # The server may have restarted long ago.
                    return await self._send(statement, values)
        except (psycopg.Error, _Disconnected) as error:
            cause = error.args[0] if isinstance(error, _Disconnected) else error
            raise explain(self.location, cause) from cause
        except TimeoutError:
            raise JournalError(
                f"The store {self.location} gave no answer in {_SECONDS_FOR_AN_ANSWER} s. Check "
                "the server's load, and whether another program holds a lock on its tables.",
                transient=True,
            ) from None

    async def has_store(self) -> bool:
        if not self._has_store and await self.query(_HAS_STORE):
            ((version,),) = await self.query("SELECT max(number) FROM synaptum.version")
            if version > SCHEMA_VERSION:
                raise JournalError(
                    f"The store {self.location} was made by a newer Synaptum (schema {version}; "
                    f"this one reads up to {SCHEMA_VERSION}). Upgrade Synaptum to open it."
                )
            self._has_store = True
        return self._has_store

    async def create_store(self) -> None:
        if not await self.has_store():
            async with self._creating:
                if not await self.has_store():
                    await self.query(files(__package__).joinpath("schema.sql").read_text("utf-8"))

    async def close(self) -> None:
        opening, self._opening = self._opening, None
        if opening is not None:
            opening.cancel()
            (pool,) = await asyncio.gather(opening, return_exceptions=True)
            if isinstance(pool, AsyncConnectionPool):
                await pool.close(timeout=1)

    async def _send(self, statement: str, values: Mapping[str, Any] | None) -> Rows:
        opening = self._opening = self._opening or asyncio.create_task(self._open())
        pool, connection = await asyncio.shield(opening), None
        try:
            async with pool.connection() as connection:
                cursor = await connection.execute(statement, values, binary=values is not None)
                return await cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            is_unfit = (PoolClosed, PoolTimeout, psycopg.errors.ReadOnlySqlTransaction)
            if not (isinstance(error, is_unfit) or (connection and connection.broken)):
                raise
            # Its other connections have most likely gone the same way, and it would replace them
            # at ever longer intervals.
            if self._opening is opening:
                await self.close()
            raise _Disconnected(error) from error

    async def _open(self) -> AsyncConnectionPool:
        try:
            # A pool keeps to itself why it cannot connect.
            await (await psycopg.AsyncConnection.connect(**self._settings)).close()
        except BaseException:
            self._opening = None
            raise
        pool: AsyncConnectionPool = AsyncConnectionPool(
            kwargs=self._settings,
            min_size=1,
            max_size=_MOST_CONNECTIONS,
            timeout=_SECONDS_FOR_A_CONNECTION,
            name="synaptum",
            open=False,
        )
        await pool.open()
        return pool
