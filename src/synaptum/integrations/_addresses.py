"""The addresses and headers of other servers, checked before anything is sent to them."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from synaptum import ConfigurationError
from synaptum.extending import check_key, parse_url, tidy


def checked_url(url: object, setting: str) -> str:
    """The URL with its path as it was written: some servers mind a trailing slash."""
    if not isinstance(url, str):
        raise ConfigurationError(f"{setting} is of type {type(url).__name__}. Give a URL, as text.")
    if "@" in url.partition("//")[2].partition("/")[0]:
        raise ConfigurationError(
            f"{setting} holds a user name or a password, which errors and logs would show. "
            "Remove it, and send the credential in headers."
        )
    parse_url(url, setting)
    return tidy(url) or ""


def checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    given = {} if headers is None else headers
    if not (isinstance(given, Mapping) and all(isinstance(v, str) for v in given.values())):
        raise ConfigurationError('headers must map names to text: {"Authorization": "Bearer ..."}.')
    return {name: check_key(value, f"The header {name}") or "" for name, value in given.items()}


def origin(url: str) -> str:
    """The part of a URL that is safe to show: a path or a query may hold a key."""
    parts = urlsplit(url)
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(usual_port)}"


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def may_use_proxy(url: str) -> bool:
    """No proxy can reach our own loopback."""
    return not is_loopback(urlsplit(url).hostname)
