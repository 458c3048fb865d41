"""Saying what is wrong with a command."""

from __future__ import annotations

import difflib
from collections.abc import Collection

from synaptum import SynaptumError

_MOST_SUGGESTIONS = 3


class CommandError(SynaptumError):
    """A command cannot do what it was asked. The message gives the cause and the way out."""


def suggestion(typed: str, names: Collection[str]) -> str:
    """` Did you mean …?` with the names that contain `typed` or look like it, if there are any."""
    containing = [name for name in names if typed.casefold() in name.casefold()]
    near = containing[:_MOST_SUGGESTIONS] or difflib.get_close_matches(
        typed, names, _MOST_SUGGESTIONS
    )
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
