"""The language of reports and notices. Identifiers and errors are always English."""

from __future__ import annotations

import os
import re

from synaptum.values.errors import ConfigurationError


def is_spanish() -> bool:
    """Read SYNAPTUM_LANG, which may be a bare code or a locale such as `es_ES.UTF-8`."""
    setting = os.environ.get("SYNAPTUM_LANG", "")
    code = re.split(r"[_.@-]", setting.strip().strip("'\"").strip().lower())[0]
    if code not in ("", "c", "posix", "en", "es"):
        raise ConfigurationError(
            f"SYNAPTUM_LANG is {setting!r}, but reports and notices exist only in English and "
            "Spanish. Set it to 'en' or 'es', or unset it."
        )
    return code == "es"


def say(english: str, spanish: str) -> str:
    """Choose between two wordings of a notice, by the language in `SYNAPTUM_LANG`.

    Args:
        english: The notice in English.
        spanish: The same in Spanish.
    """
    return spanish if is_spanish() else english


def for_model(english: str, spanish: str) -> str:
    """Words for a model. They are written after an effect, which a bad setting must not lose."""
    try:
        return say(english, spanish)
    except ConfigurationError:
        return english


def number(value: float, spec: str = ",") -> str:
    """Format a number with the language's separators: 45,472 or 45.472."""
    text = format(value, spec)
    return text.translate(str.maketrans(",.", ".,")) if is_spanish() else text
