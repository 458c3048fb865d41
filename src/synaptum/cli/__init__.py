"""The `synaptum` command. The library never imports this package."""

from synaptum.cli.app import main

__all__ = ["main"]
