"""The last step of every request: its fields, the user's extra ones, and the history, as bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import msgspec

from synaptum.providers.loose import Json
from synaptum.values.errors import ConfigurationError
from synaptum.values.requests import Request, Sampling

# These hold settings of the user's beside ours, so `extra` adds to them instead of replacing them.
_SHARED = ("tools", "include", "text", "output_config")


def encode_body(fields: Json, sampling: Sampling, history: str, items: Sequence[bytes]) -> bytes:
    """Leave out what is unset or empty, and put the history last: some caches match raw bytes."""
    fields = fields | {"temperature": sampling.temperature, "top_p": sampling.top_p}
    body = {name: value for name, value in fields.items() if value not in (None, [], ())}
    for name, value in (sampling.extra or {}).items():
        if name in (history, "stream"):
            raise ConfigurationError(f"Sampling.extra sets {name!r}, which Synaptum fills in.")
        body[name] = _merged(body.get(name), value) if name in _SHARED else value
    body[history] = []
    try:
        head = msgspec.json.encode(body).removesuffix(b"]}")
    except (TypeError, UnicodeError) as error:
        raise ConfigurationError(
            f"The request cannot be written as JSON: {error}. Check Sampling.extra."
        ) from None
    return b"".join((head, b",".join(items), b"]}"))


def tool_choice(request: Request, words: Json, by_name: Callable[[str], Json]) -> object:
    """`Sampling.tool_choice` in a protocol's terms. `words` has those that it spells its way."""
    choice = request.sampling.tool_choice
    if choice is None or not request.tools:
        return None
    if choice in ("auto", "none", "required"):
        return words.get(choice, choice)
    if choice not in (names := [tool.name for tool in request.tools]):
        raise ConfigurationError(
            f"Sampling.tool_choice is {choice!r}. Give 'auto', 'none', 'required' or the name of "
            f"a tool: {', '.join(names)}."
        )
    return by_name(choice)


def _merged(ours: object, theirs: object) -> object:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | theirs
    if isinstance(ours, list) and isinstance(theirs, list | tuple):
        return [*ours, *theirs]
    return theirs
