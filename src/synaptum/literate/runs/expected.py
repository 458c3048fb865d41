"""What an example says about its tools, in comments such as `# expected: pay raises OSError`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from synaptum.literate.runs.journals import rows

_COMMENT = re.compile(r"#\s*expected:\s*([\w-]+)\s+(?:raises\s+(?:\w+\.)*(\w+)|varies)", re.I)


def may_raise(source: str) -> set[tuple[str, str]]:
    """Each tool's name, with the name of an exception's type."""
    return {(tool, kind) for tool, kind in _COMMENT.findall(source) if kind}


def may_vary(source: str) -> set[str]:
    """The tools whose results differ from one execution to the next."""
    return {tool for tool, kind in _COMMENT.findall(source) if not kind}


def surprise(captured: Mapping[str, str], source: str) -> str:
    """Describe the first exception in a tool that the example does not expect, if there is one."""
    expected = may_raise(source)
    for tool, kind, details in rows(captured.get("raised.jsonl", ""), tuple[str, str, str]):
        if (tool, kind) not in expected:
            return (
                f"the tool {tool} raised {kind}. If that is what the program is meant to show, "
                f"add this comment to it:\n# expected: {tool} raises {kind}\n\n{details}".rstrip()
            )
    return ""
