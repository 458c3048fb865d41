"""What a tool returns to make its run wait, and the check on the answer."""

from __future__ import annotations

import functools
from datetime import timedelta
from typing import Any, Generic, TypeVar

from synaptum.tools.schema import PLAIN_TYPES, closed
from synaptum.values.errors import ConfigurationError
from synaptum.values.limits import require, require_expiry

AnswerT = TypeVar("AnswerT")


class Wait(Generic[AnswerT]):
    """Return this from a tool to suspend the run until someone calls `control.answer`.

    The answer becomes the tool's result, and the tool is not called again. While it waits, the run
    is only a journal in the store, so it can wait for any length of time.

    Args:
        reason: What is being waited for, such as the question that a person is to answer.
        answer: The type that the answer must have: anything that pydantic can describe as JSON.
        expires_in: How long to wait. By default, for ever.
        otherwise: The tool's result if no answer has come by then.
    """

    def __init__(
        self,
        reason: str,
        *,
        answer: type[AnswerT] | Any = str,
        expires_in: timedelta | None = None,
        otherwise: object = None,
    ) -> None:
        require("reason", reason, str, "a string")
        require_expiry(expires_in)
        self.reason, self.answer = reason, answer
        self.expires_in, self.otherwise = expires_in, otherwise
        self._schema = schema_of(answer)

    def __repr__(self) -> str:
        return f"Wait({self.reason!r})"


def schema_of(answer: Any) -> dict[str, Any]:
    if name := next((name for kind, name in PLAIN_TYPES if kind is answer), None):
        return {"type": name}
    try:
        return _schema_of(answer)
    except TypeError as error:  # Pydantic's errors are of this type, as is an unhashable value's.
        raise ConfigurationError(
            f"answer is {answer!r}, which cannot be given as JSON. Use a type such as str, bool, "
            "a Literal, a dataclass or a pydantic model."
        ) from error


@functools.lru_cache(maxsize=256)
def _schema_of(answer: Any) -> dict[str, Any]:
    from pydantic import PydanticUserError

    from synaptum.tools.validation import Validator

    try:
        return dict(closed(Validator(answer).schema))
    except PydanticUserError as error:
        raise TypeError(error.message) from error
