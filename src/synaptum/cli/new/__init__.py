"""`synaptum new`: a small project made from an example."""

from synaptum.cli.new.command import new

__all__ = ["new"]
