"""Titles and headings, in the ways that people write them. All of it is pure."""

from __future__ import annotations

import re

from synaptum.literate.text import open_fence

_RULE = re.compile(r"""([-=~^*#+"])\1{2,}\s*$""")
_HEADING = re.compile(r"(#{1,6}) +(.+?)(?: +#+)?\s*$")
_SPHINX_LABEL = re.compile(r"\A(?:\s*\.\. _[^\n:]+:[ \t]*\n)+")
_UNFINISHED = re.compile(r"(?:,|\b(?:an?|the|and|or|of|to|in|on|for|from|with|by|de|la|el|y))$")
_SENTENCE_END = re.compile(r"(?<=[.!?]) +(?=[A-Z])")
_FULL_LINE = 65


def split_title(docstring: str) -> tuple[str, str]:
    """A docstring's title, and the rest of it."""
    text = _SPHINX_LABEL.sub("", docstring).strip()
    heading, rest = split_heading(text, wraps=True)
    if heading:
        return heading, rest
    lines = text.split("\n")
    end = 1
    while end < len(lines) and _wraps(lines[end - 1].rstrip(), lines[end].strip()):
        end += 1
    title = " ".join(line.strip() for line in lines[:end])
    title, *more = _SENTENCE_END.split(title, maxsplit=1) if end > 1 else [title]
    return title, "\n".join([*more, *lines[end:]])


def split_heading(text: str, wraps: bool = False) -> tuple[str, str]:
    """The Markdown or reST heading that opens `text`, if one does, and the rest of it."""
    lines = _SPHINX_LABEL.sub("", text).strip().split("\n")
    if found := _HEADING.match(lines[0]):
        return found[2], "\n".join(lines[1:])
    start = 1 if _RULE.match(lines[0]) else 0
    for end, line in enumerate(lines[start : start + (4 if wraps else 2)], start):
        if not line.strip():
            break
        if end > start and _RULE.match(line) and not open_fence(lines[start:end]):
            return " ".join(" ".join(lines[start:end]).split()), "\n".join(lines[end + 1 :])
    return "", text


def under(level: int, text: str) -> str:
    """Write the headings in `text` so that they sit below a heading of this level."""
    done: list[str] = []
    fence = ""
    for line in text.split("\n"):
        above = done[-1] if done else ""
        alone = len(done) < 2 or not done[-2].strip() or _RULE.match(done[-2])
        underlines = _RULE.match(line) and 0 < len(above.strip()) <= len(line) + 3 and alone
        if not fence and underlines and not above.startswith(("#", "```", "~~~")):
            overlined = done[-2:-1] == [line]
            done[-2 if overlined else -1 :] = [f"{'#' * (level + 1)} {above.strip()}"]
        elif not fence and (found := _HEADING.match(line)):
            done.append(f"{'#' * max(len(found[1]), level + 1)} {found[2]}")
        else:
            done.append(line)
            fence = open_fence([fence, line])
    return "\n".join(done)


def _wraps(line: str, following: str) -> bool:
    if line.endswith((".", "!", "?", ":")) or not following[:1].isalnum():
        return False
    return following[0].islower() or len(line) >= _FULL_LINE or bool(_UNFINISHED.search(line))
