"""Agents over HTTP: AG-UI for chat front ends, and a console. It needs the `web` extra."""

from synaptum.extending import missing_extra

try:
    from synaptum.integrations.web.application import app
    from synaptum.integrations.web.callers import Caller
except ImportError as error:
    raise missing_extra("web") from error

__all__ = ["Caller", "app"]
