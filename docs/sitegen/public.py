"""The modules whose `__all__` is public. Those in `synaptum.integrations` are too."""

from pathlib import Path

PUBLIC = (
    "synaptum",
    "synaptum.control",
    "synaptum.policies",
    "synaptum.messages",
    "synaptum.sync",
    "synaptum.providers",
    "synaptum.testing",
    "synaptum.context",
    "synaptum.stores",
    "synaptum.reports.html",
    "synaptum.reports.timeline",
    "synaptum.extending",
    "synaptum.literate",
    "synaptum.literate.site",
    "synaptum.literate.drift",
)


def modules_in(source: Path) -> list[str]:
    folder = source / "synaptum" / "integrations"
    found = [*folder.glob("*.py"), *(file.parent for file in folder.glob("*/__init__.py"))]
    names = sorted(path.stem for path in found if not path.name.startswith("_"))
    return [*PUBLIC, *(f"synaptum.integrations.{name}" for name in names)]
