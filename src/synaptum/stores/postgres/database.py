"""Sending one statement at a time, each a transaction of its own, over pooled connections."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool, PoolClosed, PoolTimeout

from synaptum.stores.postgres.address import Address
from synaptum.stores.postgres.failures import explain
from synaptum.values.errors import JournalError

SCHEMA_VERSION = 2
_MOST_CONNECTIONS = 8
_SECONDS_FOR_A_CONNECTION = 10
_SECONDS_FOR_A_FIRST_ANSWER = 10
_SECONDS_FOR_A_SECOND_ANSWER = 60
_SECONDS_FOR_AN_UPGRADE = 3600
_HAS_STORE = "SELECT 1 FROM pg_tables WHERE schemaname = 'synaptum' AND tablename = 'version'"

Rows = list[tuple[Any, ...]]
Values = Mapping[str, Any] | None


class _Disconnected(Exception):
    """The pool's connections are no good. The cause is the error that showed it."""


class Database:
    """All of it belongs to one event loop."""

    def __init__(self, address: Address, lease: float) -> None:
        self.location, self._lease = address.location, lease
        # A prepared statement is session state, which a transaction pooler does not keep.
        self._settings: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
        self._settings |= address.parameters
        self._opening: asyncio.Task[AsyncConnectionPool] | None = None
        self._spare: psycopg.AsyncConnection[Any] | None = None
        self._given_up: set[asyncio.Task[Any]] = set()
        self._version = 0
        self._creating = asyncio.Lock()

    async def query(
        self, statement: str, values: Values = None, seconds: float = _SECONDS_FOR_A_SECOND_ANSWER
    ) -> Rows:
        """Run a statement, which must be safe to run twice, and to arrive late.

        A stalled connection cannot be told from a slow statement. So the first try is brief, and
        the second, on a new connection, has `seconds`.
        """
        with self._explained(seconds):
            try:
                brief = min(self._lease, _SECONDS_FOR_A_FIRST_ANSWER)
                return await self._send(statement, values, brief)
            except _Disconnected:  # Or the server may have restarted long ago.
                return await self._send(statement, values, seconds)

    async def query_apart(self, statement: str, values: Values) -> Rows:
        """Run a statement once, within a lease, on a connection that nothing else is using."""
        with self._explained(self._lease):
            return await self._within(self._lease, self._send_apart(statement, values))

    async def has_store(self, version: int = 1) -> bool:
        """Whether the schema has reached `version`, which another process may bring about."""
        if self._version < version and (self._version or await self.query(_HAS_STORE)):
            ((found,),) = await self.query("SELECT max(number) FROM synaptum.version")
            if found > SCHEMA_VERSION:
                raise JournalError(
                    f"The store {self.location} was made by a newer Synaptum (schema {found}; "
                    f"this one reads up to {SCHEMA_VERSION}). Upgrade Synaptum to open it."
                )
            self._version = max(self._version, found)
        return self._version >= version

    async def prepare_to_write(self) -> None:
        if not await self.has_store(SCHEMA_VERSION):
            async with self._creating:
                if not await self.has_store(SCHEMA_VERSION):
                    schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
                    await self.query(schema, seconds=_SECONDS_FOR_AN_UPGRADE)

    async def close(self) -> None:
        await self._close_pool()
        if self._spare is not None:
            await self._spare.close()
        while self._given_up:  # Cancelled once more, psycopg stops waiting for the server.
            for task in self._given_up:
                task.cancel()
            await asyncio.wait(self._given_up, timeout=0.1)

    @contextmanager
    def _explained(self, seconds: float) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, TimeoutError, _Disconnected) as error:
            cause = error.args[0] if isinstance(error, _Disconnected) else error
            if isinstance(cause, psycopg.Error):
                raise explain(self.location, cause) from cause
            raise JournalError(
                f"The store {self.location} gave no answer in {seconds} s. Check the network, the "
                "server's load, and whether another program holds a lock on its tables.",
                transient=True,
            ) from None

    async def _within(self, seconds: float, work: Coroutine[Any, Any, Rows]) -> Rows:
        """Unlike `asyncio.timeout`, this does not wait while psycopg asks the server to cancel."""
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task], timeout=seconds)
        finally:
            if is_late := task.cancel():
                self._given_up.add(task)
                task.add_done_callback(self._forget)
        if is_late:
            raise TimeoutError
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._given_up.remove(task)
        if not task.cancelled():
            task.exception()  # Or asyncio would log it.

    async def _send(self, statement: str, values: Values, seconds: float) -> Rows:
        opening = self._opening = self._opening or asyncio.create_task(self._open())
        pool, connection = await asyncio.shield(opening), None
        try:
            connection = await pool.getconn()
            return await self._within(seconds, _send_pooled(pool, connection, statement, values))
        except (psycopg.Error, TimeoutError) as error:
            unfit = (TimeoutError, PoolClosed, PoolTimeout, psycopg.errors.ReadOnlySqlTransaction)
            if not (isinstance(error, unfit) or (connection and connection.broken)):
                raise
            # Its other connections have most likely gone the same way, and it would replace them
            # at ever longer intervals.
            if self._opening is opening:
                await self._close_pool()
            raise _Disconnected(error) from error

    async def _send_apart(self, statement: str, values: Values) -> Rows:
        spare, self._spare = self._spare, None
        connection = spare or await psycopg.AsyncConnection.connect(**self._settings)
        try:
            rows = await _execute(connection, statement, values)
            self._spare = self._spare or connection
            return rows
        finally:
            if self._spare is not connection:
                await connection.close()

    async def _close_pool(self) -> None:
        opening, self._opening = self._opening, None
        if opening is not None:
            opening.cancel()
            (pool,) = await asyncio.gather(opening, return_exceptions=True)
            if isinstance(pool, AsyncConnectionPool):
                await pool.close(timeout=1)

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
            max_size=_MOST_CONNECTIONS - 1,  # The other one renews the leases.
            timeout=_SECONDS_FOR_A_CONNECTION,
            name="synaptum",
            open=False,
        )
        await pool.open()
        return pool


async def _send_pooled(
    pool: AsyncConnectionPool,
    connection: psycopg.AsyncConnection[Any],
    statement: str,
    values: Values,
) -> Rows:
    try:
        return await _execute(connection, statement, values)
    finally:
        await pool.putconn(connection)


async def _execute(
    connection: psycopg.AsyncConnection[Any], statement: str, values: Values
) -> Rows:
    cursor = await connection.execute(statement, values, binary=values is not None)
    return await cursor.fetchall() if cursor.rownumber is not None else []
