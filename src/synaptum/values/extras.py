"""What to say when an optional part's packages are not installed."""

from __future__ import annotations

from synaptum.values.errors import ConfigurationError


def missing_extra(name: str) -> ConfigurationError:
    """The error to raise from an `ImportError` of the packages that the extra `name` brings."""
    # Imported here, so that `import synaptum` does not wait for urllib and package metadata.
    from synaptum.values.origin import installed_origin

    try:
        advice = installed_origin().advice([name])
    except ConfigurationError:
        advice = (
            f'`pip install "synaptum[{name}] @ URL"`, where URL is the address of its wheel, '
            "because the package called synaptum on PyPI is not this project"
        )
    return ConfigurationError(
        f"This needs Synaptum's `{name}` extra, which is not installed. Install it with {advice}."
    )
