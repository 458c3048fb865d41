"""Agents in other processes, over A2A: delegate to one, or serve one. It needs the `a2a` extra."""

from synaptum.extending import missing_extra

try:
    from synaptum.integrations.a2a.delegate import A2AAgent
    from synaptum.integrations.a2a.server import serve
except ImportError as error:
    raise missing_extra("a2a") from error

__all__ = ["A2AAgent", "serve"]
