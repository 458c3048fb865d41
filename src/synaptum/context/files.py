"""Going on without a picture or a document that the model's server refuses."""

from __future__ import annotations

import re
from itertools import takewhile

from synaptum.context.edits import DropFiles
from synaptum.context.history import History
from synaptum.values.errors import ContextOverflow, ProviderError
from synaptum.values.language import for_model
from synaptum.values.messages import Document, Image, Role

# Servers share no code for this. The words must not be part of a tool's name, as in `read_file`.
_ABOUT_A_FILE = re.compile(
    r"(?i)(?<![a-z_])(?:(?:invalid_|unsupported_|input_)?(?:image|pdf|file)s?(?![a-z])"
    r"|documents?\b|media.type|vision\b|multi-?modal)"
)


def after_refused_file(history: History, error: Exception) -> DropFiles | None:
    """The results to take the files out of, if that is what the error is about.

    The server does not say which file it means. Those that it has not accepted yet go first, and
    the others only if it refuses again. A user's own file is never dropped.
    """
    if not _is_about_a_file(error):
        return None
    unsent = list(takewhile(lambda each: each.role is not Role.ASSISTANT, history.messages[::-1]))
    if any(isinstance(part, Image | Document) for each in unsent for part in each.content):
        return None
    slots = [
        slot
        for slot in history.slots
        if any(isinstance(part, Image | Document) for part in slot.whole.content)
    ]
    fresh = [slot for slot in slots if slot.index >= len(history.messages) - len(unsent)]
    notice = for_model(
        "\n[A file of type {type} was left out here, because the model's server refused it.]",
        "\n[Aquí falta un archivo de tipo {type}, porque el servidor del modelo lo rechazó.]",
    )
    return DropFiles(tuple(slot.step_id for slot in fresh or slots), notice) if slots else None


def _is_about_a_file(error: Exception) -> bool:
    if not isinstance(error, ProviderError) or isinstance(error, ContextOverflow):
        return False
    # For a model that cannot see, OpenRouter answers 404 and llama.cpp 500.
    is_refusal = not error.retryable and error.status in (None, 400, 404, 415, 422)
    said = str(error).partition("\n")[0]
    return (is_refusal or error.status == 500) and bool(_ABOUT_A_FILE.search(said))
