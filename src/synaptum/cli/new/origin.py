"""Where this copy of Synaptum came from. Its name on PyPI is an unrelated package's."""

from __future__ import annotations

import json
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from synaptum.cli.errors import CommandError

_WAY_OUT = "Install Synaptum from a folder, a wheel's path or a git URL, and try again."


class Origin(NamedTuple):
    """A URL that a requirement can name, and the folder if it was installed as editable."""

    url: str
    editable: Path | None = None


def installed_origin() -> Origin:
    try:
        return origin_from(metadata.distribution("synaptum").read_text("direct_url.json"))
    except metadata.PackageNotFoundError:
        return origin_from(None)


def origin_from(direct_url: str | None) -> Origin:
    """Read what an installer recorded, in the format of PEP 610."""
    if not direct_url:
        raise CommandError(f"Nothing records where this Synaptum was installed from. {_WAY_OUT}")
    record = json.loads(direct_url)
    url, inside = record["url"], record.get("subdirectory", "")
    parts = urlsplit(url)
    host = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    path = Path(url2pathname(host + parts.path)) if parts.scheme == "file" else None
    if path and not path.exists():
        raise CommandError(f"This Synaptum was installed from {path}, which is gone. {_WAY_OUT}")
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    editable = path / inside if path and record.get("dir_info", {}).get("editable") else None
    return Origin(url + (f"#subdirectory={inside}" if inside else ""), editable)
