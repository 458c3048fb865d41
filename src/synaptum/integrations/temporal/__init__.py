"""Runs on a fleet of workers, supervised by Temporal. It needs the `temporal` extra."""

from synaptum.extending import missing_extra

try:
    from synaptum.integrations.temporal.fleet import Fleet
except ModuleNotFoundError as error:
    raise missing_extra("temporal") from error

__all__ = ["Fleet"]
