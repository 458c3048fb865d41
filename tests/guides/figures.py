"""A figure in a page names its source in a comment after it: `100<!-- = Limits().max_steps -->`.

The comment is a Python expression. It can use the public names of `synaptum`, any module by its
path under `synaptum`, and what is in `sources.py`. With `~` for `=`, the figure is rounded.
"""

import importlib
import re
from contextlib import suppress
from itertools import accumulate

import synaptum
from tests.guides import sources
from tests.guides.blocks import FENCE, Fault

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
NUMBER = r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?"
FIGURE = re.compile(
    rf"(?:(?P<shown>{NUMBER}|\b(?i:{'|'.join(WORDS)})|`[^`\n]+`))?"
    r"<!-- (?:(?P<sign>[=~]) (?P<source>.+?)|not checked: \S.*?) -->"
)
# A code span is a name or an example, unless it is a number. A link's target is not shown.
NOT_A_FIGURE = re.compile(rf"`(?!{NUMBER}`)[^`]*`|\]\(.*?\)")
TABLE = re.compile(r"(?m)(?:^ *\|.*\n)+")


def faults(page):
    text = FENCE.sub(_blank, page.read_text(encoding="utf-8"))
    for figure in FIGURE.finditer(text):
        line = text.count("\n", 0, figure.start()) + 1
        if not figure["shown"]:
            yield Fault(line, f"{figure[0]} must come right after its figure, with no space.")
        elif figure["source"]:
            yield from _check(figure, line)
    for table in TABLE.finditer(text):
        yield from _unsourced(table[0], text.count("\n", 0, table.start()) + 1)


def _blank(found):
    return re.sub(".", " ", found[0])


def _check(figure, line):
    shown, source = figure["shown"], figure["source"]
    try:
        true = _written_like(shown, _evaluate(source), rounded=figure["sign"] == "~")
    except Exception as error:
        yield Fault(line, f"The source of {shown}, `{source}`, failed: {error!r}")
        return
    if true != shown:
        message = f"The page says {shown}, but `{source}` is {true}."
        yield Fault(line, message, figure.span("shown"), true)


def _evaluate(source):
    for path in re.findall(r"\b[a-z_]\w*(?:\.\w+)+", source):
        for module in accumulate(path.split("."), "{}.{}".format):
            with suppress(ModuleNotFoundError):
                importlib.import_module(f"synaptum.{module}")
    public = {name: getattr(synaptum, name) for name in synaptum.__all__}
    return eval(source, vars(synaptum) | public | vars(sources))


def _written_like(shown, value, rounded):
    if shown.startswith("`"):
        return f'`"{value}"`' if shown.startswith('`"') else f"`{value}`"
    if shown.isalpha() and value in range(len(WORDS)):
        return WORDS[int(value)].title() if shown.istitle() else WORDS[int(value)]
    if rounded:
        return f"{value:,.{len(shown.partition('.')[2])}f}"
    return f"{value:,.12g}"


def _unsourced(table, first_line):
    head, *rows = (re.split(r"(?<!\\)\|", row) for row in table.splitlines())
    for line, row in enumerate(rows, first_line + 1):
        for title, cell in zip(head, row, strict=False):
            bare = re.search(NUMBER, NOT_A_FIGURE.sub("", FIGURE.sub("", cell)))
            if bare and title.strip() in ("Default", "Limit"):
                yield Fault(
                    line,
                    f"The {title.strip().lower()} {bare[0]} has no source. Right after it, put "
                    "<!-- = EXPRESSION --> or <!-- not checked: REASON -->.",
                )
