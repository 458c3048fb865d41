"""Settings as people type them, checked before anything is sent. No error here quotes a secret."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from synaptum.values.errors import ConfigurationError

CONNECT_TIMEOUT = 10.0
READ_TIMEOUT = 600.0
TOTAL_TIMEOUT = 3600.0


def tidy(text: str | None) -> str | None:
    """Drop the spaces and quotes that `.env` files leave around a value. Nothing left is `None`.

    Args:
        text: The value as it was read.
    """
    text = (text or "").strip()
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1].strip()
    return text or None


def variable(name: str) -> str | None:
    return tidy(os.environ.get(name))


def parse_url(text: str, setting: str = "base_url") -> SplitResult:
    """Split a base URL, without its trailing slash.

    Args:
        text: The URL as the user gave it.
        setting: What to call it in an error.

    Raises:
        ConfigurationError: It is no HTTP address, or it holds a password.
    """
    text = tidy(text) or ""
    if "@" in text.partition("//")[2].partition("/")[0]:
        raise ConfigurationError(
            f"{setting} holds a user name or a password, which errors and logs would show. "
            "Remove it, and give the credential as the API key."
        )
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.port != 0
        valid = valid and bool((url.hostname or "").encode("idna"))
    except ValueError:
        valid = False
    if not valid or " " in text or not text.isprintable():
        shown = text.rpartition("@")[2].partition("?")[0]
        raise ConfigurationError(
            f"{setting} is {shown!r}, which is not an http:// or https:// URL. "
            "Write it like http://127.0.0.1:8080/v1."
        )
    return url._replace(path=url.path.rstrip("/"), fragment="")


def check_key(key: str | None, setting: str = "api_key") -> str | None:
    """Tidy a credential that will travel in a header.

    Args:
        key: The credential as the user gave it.
        setting: What to call it in an error.

    Raises:
        ConfigurationError: A header cannot hold it.
    """
    key = tidy(key)
    if key and not (key.isascii() and key.isprintable()):
        raise ConfigurationError(
            f"{setting} holds a line break or a character outside ASCII, so it cannot be sent. "
            "Copy it again."
        )
    return key


def check_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    checked = {}
    for name, value in (headers or {}).items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)):
            raise ConfigurationError(
                "A name in headers cannot be sent. Write them like {'X-Team': 'billing'}."
            )
        if name.lower() in ("content-length", "transfer-encoding", "accept-encoding"):
            raise ConfigurationError(f"headers sets {name}, which Synaptum fills in.")
        if not isinstance(value, str):
            raise ConfigurationError(f"The header {name} must be a string. Use str().")
        checked[name.lower()] = check_key(value, f"The header {name}") or ""
    return checked


def check_seconds(seconds: float, setting: str) -> float:
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise ConfigurationError(f"{setting} is {seconds!r}. Give a number of seconds above zero.")
    return seconds
