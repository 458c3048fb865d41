"""The site for a language model: llms.txt lists it, and llms-full.txt holds its text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from mkdocs.structure.files import File

from sitegen import address, files
from sitegen.reference import Module
from sitegen.words import WORDS
from synaptum.literate.page import document
from synaptum.literate.site import Published
from synaptum.literate.text import fenced, first_sentence

_FULL = "llms-full.txt"


def write(examples: Sequence[Published], modules: Sequence[Module], wheel: Path) -> None:
    config = files.config()
    guides = {
        f"guides/{file.name}": address.fill(file.read_text(encoding="utf-8"))
        for file in sorted(Path(config.docs_dir, "guides").glob("*.md"))
    }
    top = [f"# {config.site_name}", f"> {config.site_description}", *_install(wheel)]
    files.write("llms.txt", document([*top, *_listing(guides, examples, modules)]))
    files.write(_FULL, document([*top, *guides.values(), *_whole(examples, modules)]))


def _install(wheel: Path) -> Iterator[str]:
    if not address.known():
        yield WORDS["en"].this_site
    yield "The package called `synaptum` on PyPI is not this project. Install it from this site:"
    yield fenced(address.fill(f'pip install "synaptum @ {address.MARK}{wheel.name}"'), "sh")


def _listing(
    guides: dict[str, str], examples: Sequence[Published], modules: Sequence[Module]
) -> Iterator[str]:
    yield "Each example is one tested file, which runs without a model or a key."
    yield "## Guides"
    yield "\n".join(_item(*_title_and_summary(text), path) for path, text in guides.items())
    yield "## Examples"
    yield "\n".join(_item(e.example.title, e.example.summary, e.file) for e in examples)
    yield "## Reference"
    yield "\n".join(_item(module.name, module.summary, module.page) for module in modules)
    yield "## Optional"
    yield _item("Everything", "The guides, the examples and the public names in one file.", _FULL)


def _whole(examples: Sequence[Published], modules: Sequence[Module]) -> Iterator[str]:
    for each in examples:
        yield from (f"# {each.file}", fenced(each.example.source.rstrip(), "python"))
        yield from ("It prints:", fenced(each.run.output, "text"))
    for module in modules:
        yield from (f"# {module.name}", module.summary)
        yield "\n".join(f"- `{name.short}`: {name.summary}" for name in module.names)


def _title_and_summary(guide: str) -> tuple[str, str]:
    title, _, rest = re.sub(r"(?s)\A.*?^# ", "", guide, flags=re.MULTILINE).partition("\n")
    return title, first_sentence(rest.strip())


def _item(title: str, summary: str, path: str) -> str:
    config = files.config()
    page = File(path, None, "", config.use_directory_urls)
    url = (config.site_url or "") + (page.url if page.is_documentation_page() else quote(path))
    return f"- [{title}]({url}): {summary}".removesuffix(": ")
