"""What an example needs installed, worked out from its imports."""

from __future__ import annotations

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from typing import NamedTuple


class Needs(NamedTuple):
    """Synaptum's extras, and the other distributions that a program imports."""

    extras: list[str]
    packages: list[str]


def of(source: bytes) -> Needs:
    imported = imports(source)
    return Needs(extras(imported, metadata.requires("synaptum") or ()), distributions(imported))


def imports(source: bytes) -> set[str]:
    """The dotted names that a program imports from outside the standard library."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return {name for name in names if name.partition(".")[0] not in sys.stdlib_module_names}


def extras(imported: set[str], requirements: Iterable[str]) -> list[str]:
    """The extras whose package is imported, or that a name imported from Synaptum starts with.

    So `opentelemetry.trace` needs the extra that has `opentelemetry-api`, and both
    `synaptum.integrations.mcp` and `synaptum.PostgresCheckpointer` need those of their names. A
    package that several extras have, such as Starlette, points to none of them.
    """
    packages = {name.partition(".")[0].lower() for name in imported}
    ours = [name.lower() for name in imported if name.startswith("synaptum.")]
    extras_of: defaultdict[str, set[str]] = defaultdict(set)
    for requirement in requirements:
        if match := re.match(r"""([^\W_]+).*\bextra\s*==\s*['"]([\w.-]+)""", requirement):
            extras_of[match[1].lower()].add(match[2])
    return sorted(
        {
            extra
            for package, having in extras_of.items()
            for extra in having
            if (package in packages and len(having) == 1) or any(f".{extra}" in n for n in ours)
        }
    )


def distributions(imported: set[str]) -> list[str]:
    """The installed distributions, other than Synaptum, that these names come from."""
    others = {name for name in imported if name.partition(".")[0] != "synaptum"}
    owners = metadata.packages_distributions() if others else {}
    return sorted({found for name in others for found in _owner(name, owners)})


def _owner(name: str, owners: Mapping[str, list[str]]) -> Iterator[str]:
    """Several distributions may share a namespace, so the longest path that one has decides."""
    parts = name.split(".")
    candidates = owners.get(parts[0], [])
    for length in range(len(parts), 0, -1):
        stem = "/".join(parts[:length])
        for candidate in candidates:
            files = {file.as_posix() for file in metadata.files(candidate) or ()}
            if files & {f"{stem}.py", f"{stem}/__init__.py"}:
                yield candidate
                return
    yield from candidates
