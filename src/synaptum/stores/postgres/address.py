"""Reading a connection string, without ever repeating its password."""

from __future__ import annotations

import re
from itertools import zip_longest
from typing import Any, NamedTuple
from urllib.parse import quote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from synaptum.values.errors import ConfigurationError

# With a bare @ or / in a password, libpq takes the rest for a host or a database, and prints it.
_UNAMBIGUOUS_URL = re.compile(r"postgres(?:ql)?://(?:[^@/]*@)?+[^@?]*(?:\?.*)?", re.DOTALL)
# Left to itself, the system takes hours to notice a server that has vanished.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "fallback_application_name": "synaptum",
}


class Address(NamedTuple):
    location: str
    parameters: dict[str, Any]


def parse(dsn: object) -> Address:
    given = _parameters(dsn.strip()) if isinstance(dsn, str) else None
    if not given or not re.fullmatch(r"[\d,]*", given.get("port", "")):
        raise ConfigurationError(
            "That is not a PostgreSQL address. (It is not shown, since it may hold a password.) "
            "Write postgresql://user:password@host:5432/database, and in the password write @ as "
            "%40, / as %2F, % as %25 and a space as %20."
        )
    return Address(_location(given), {**_DEFAULTS, **given, "client_encoding": "utf8"})


def _parameters(dsn: str) -> dict[str, Any] | None:
    if "\0" in dsn or (re.match(r"[\w+]+://", dsn) and not _UNAMBIGUOUS_URL.fullmatch(dsn)):
        return None
    try:
        return conninfo_to_dict(dsn)
    except (psycopg.Error, UnicodeError):  # Its message quotes the string.
        return None


def _location(given: dict[str, Any]) -> str:
    hosts = given.get("host", given.get("hostaddr", "")).split(",")
    pairs = zip_longest(hosts, given.get("port", "").split(","), fillvalue="")
    servers = ",".join(_server(host, port) for host, port in pairs)
    user = f"{quote(given['user'], safe='')}@" if "user" in given else ""
    service = f"?service={quote(given['service'])}" if "service" in given else ""
    return f"postgresql://{user}{servers}/{quote(given.get('dbname', ''), safe='')}{service}"


def _server(host: str, port: str) -> str:
    name = f"[{host}]" if ":" in host else quote(host, safe="")
    return f"{name}:{port}" if port else name
