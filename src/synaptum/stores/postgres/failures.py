"""What PostgreSQL's errors mean for a run."""

from __future__ import annotations

import psycopg
from psycopg import errors

from synaptum.values.errors import JournalError

# A refused connection has no SQLSTATE, so only its words tell it from an outage.
_REFUSALS = ("authentication failed", "no password supplied", "does not exist", "pg_hba.conf")
_CAUSES: tuple[tuple[type[Exception], str, bool], ...] = (
    (errors.InsufficientPrivilege, "Connect as the role that owns the synaptum schema", False),
    (errors.DuplicateTable, "Its synaptum schema is something else's: use another database", False),
    (errors.UntranslatableCharacter, "Use a database whose encoding is UTF8", False),
    (errors.ProgramLimitExceeded, "Keep a record under 1 GB: return a reference instead", False),
    (errors.DiskFull, "Free some space on the server", True),
    # In a failover, the address may lead to a standby for a while.
    (errors.ReadOnlySqlTransaction, "Connect to the primary server", True),
    (psycopg.OperationalError, "Check the address, and that the server is up", True),
)


def explain(location: str, error: psycopg.Error) -> JournalError:
    # Only the first line: the detail may quote a journal.
    said = " ".join((error.diag.message_primary or str(error)).partition("\n")[0].split())
    is_refusal = isinstance(error, psycopg.OperationalError) and any(w in said for w in _REFUSALS)
    if is_refusal:
        way_out, transient = "Check the user, the password and the database's name", False
    else:
        causes = (cause[1:] for cause in _CAUSES if isinstance(error, cause[0]))
        way_out, transient = next(causes, ("Check the server's log", False))
    return JournalError(
        f"The store {location} cannot be used: {said.rstrip('.')}. {way_out}.", transient=transient
    )
