"""Read an example as Python does, and split it into a title, prose and code.

Comments come from the tokenizer and statements from the syntax tree, so nothing in a string is
taken for a heading, and no heading cuts a statement in two.
"""

from __future__ import annotations

import ast
import codecs
import io
import re
import textwrap
import tokenize
import warnings
from dataclasses import dataclass
from pathlib import PurePosixPath

from synaptum.literate.catalogue import Catalogue, title_from
from synaptum.literate.errors import ExampleError
from synaptum.literate.labels import LABELS
from synaptum.literate.text import first_sentence, open_fence, printable

_MARKER = re.compile(r"# ?%%(?:\s+(?:\[markdown\])?(.*))?$")
_FOR_THE_INTERPRETER = re.compile(r"#!|\s*#.*coding[:=]\s*[-\w.]+")
_CLOSING_HEADINGS = {labels.teaches.casefold() for labels in LABELS.values()}


@dataclass(frozen=True)
class Section:
    heading: str
    prose: str
    code: str


@dataclass(frozen=True)
class Example:
    key: str
    raw: bytes
    source: str
    title: str
    introduction: str
    sections: tuple[Section, ...]
    teaches: Section | None

    @property
    def summary(self) -> str:
        return first_sentence(self.teaches.prose if self.teaches else self.introduction)


def read(catalogue: Catalogue, key: str) -> Example:
    shown = catalogue.shown(key)
    try:
        return parse(key, (catalogue.root / key).read_bytes())
    except OSError as error:
        raise ExampleError(shown, f"cannot be read: {error.strerror}") from None
    except SyntaxError as error:
        raise ExampleError(shown, f"{type(error).__name__}: {error.msg}", error.lineno) from None
    except (ValueError, LookupError) as error:
        raise ExampleError(shown, f"this is not Python text ({error}). Save it as UTF-8.") from None


def parse(key: str, raw: bytes) -> Example:
    source = _decode(raw)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The run prints them, on the page.
        tree = ast.parse(source)
    title, _, introduction = (ast.get_docstring(tree) or "").strip().partition("\n")
    sections = _split(_code_lines(source, tree), _top_level_comments(source, tree))
    closes = bool(sections) and sections[-1].heading.casefold() in _CLOSING_HEADINGS
    teaches = sections.pop() if closes else None
    title = _full_title(title.strip(), PurePosixPath(key).stem)
    return Example(key, raw, source, title, _prose(introduction), tuple(sections), teaches)


def _decode(raw: bytes) -> str:
    if b"\0" in raw:
        raise ValueError("it has NUL bytes, as UTF-16 does")
    data = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n").removeprefix(codecs.BOM_UTF8)
    # Python accepts accents on the line of a coding declaration, but detect_encoding does not.
    plain = data.decode("ascii", "ignore").encode()
    encoding, _ = tokenize.detect_encoding(io.BytesIO(plain).readline)
    return data.decode(encoding, "replace")


def _full_title(title: str, stem: str) -> str:
    title = re.sub(r"(?<!\.)\.$", "", title) or title_from(stem)
    number = re.match(r"(\d+)[_-]", stem)
    return f"{number[1]} · {title}" if number else title


def _code_lines(source: str, tree: ast.Module) -> list[str]:
    """The source's lines, with the docstring, shebang and coding declaration left blank."""
    lines = source.split("\n")  # Not splitlines, which also breaks at form feeds.
    if ast.get_docstring(tree) is not None:
        node = tree.body[0]
        last = node.end_lineno or node.lineno
        rest = lines[last - 1].encode()[node.end_col_offset :].decode().lstrip("; \t")
        lines[node.lineno - 1 : last] = [*[""] * (last - node.lineno), rest]
    header = min(2, tree.body[0].lineno - 1) if tree.body else 2
    lines[:header] = ["" if _FOR_THE_INTERPRETER.match(line) else line for line in lines[:header]]
    return lines


def _top_level_comments(source: str, tree: ast.Module) -> set[int]:
    """The indexes of the lines that are an unindented comment between two statements."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = {
        token.start[0] - 1
        for token in tokens
        if token.type == tokenize.COMMENT and not token.line[: token.start[1]].strip("\f")
    }
    for node in tree.body:
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
        comments.difference_update(range(first - 1, node.end_lineno or first))
    return comments


def _split(lines: list[str], comments: set[int]) -> list[Section]:
    drafts: list[tuple[str, list[str], list[str]]] = [("", [], [])]
    in_prose = False
    for index, line in enumerate(lines):
        heading, prose, code = drafts[-1]
        line = line.lstrip("\f") if index in comments else line
        comment = index in comments and bool(line)
        marker = _MARKER.match(line) if comment else None
        # A diagram in a fenced block may have `%%` comments of its own.
        if marker and not (in_prose and open_fence(prose)):
            drafts.append(((marker[1] or "").strip(), [], []))
            in_prose = True
        elif in_prose and comment:
            prose.append(line[1:].removeprefix(" "))
        elif in_prose and not line.strip() and heading.casefold() in _CLOSING_HEADINGS:
            prose.append("")
        else:
            code.append(line)
            in_prose = False
    sections = (Section(head, _prose("\n".join(text)), _code(code)) for head, text, code in drafts)
    return [section for section in sections if section != Section("", "", "")]


def _prose(text: str) -> str:
    text = printable(textwrap.dedent(text).strip())
    # A block left open would swallow the code that follows it on the page.
    return f"{text}\n{open_fence(text.split(chr(10)))}".strip()


def _code(lines: list[str]) -> str:
    return re.sub(r"\A\s*\n", "", "\n".join(lines)).rstrip()
