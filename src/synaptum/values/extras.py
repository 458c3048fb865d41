"""What to say when an optional part's packages are not installed."""

from __future__ import annotations

from synaptum.values.errors import ConfigurationError


def missing_extra(name: str) -> ConfigurationError:
    """The error to raise from an `ImportError` of the packages that the extra `name` brings."""
    # The command has a path, because our name on PyPI belongs to an unrelated package.
    return ConfigurationError(
        f"This needs Synaptum's `{name}` extra, which is not installed. Install it with "
        f'`pip install "path/to/synaptum[{name}]"`, giving the folder or wheel that Synaptum came '
        f'from, or with `pip install "synaptum[{name}] @ git+URL"`.'
    )
