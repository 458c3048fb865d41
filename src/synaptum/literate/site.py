"""Put the examples in a MkDocs site. This is the only module that knows MkDocs."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

try:
    import click
    from mkdocs.exceptions import PluginError
    from mkdocs.structure.files import File
    from mkdocs_gen_files.editor import FilesEditor
except ModuleNotFoundError as error:
    error.add_note("Publishing needs MkDocs and its plugins: install Synaptum's `site` extra.")
    raise

from synaptum.literate.cache import Cache
from synaptum.literate.catalogue import Catalogue
from synaptum.literate.contents import INDEX, index, navigation
from synaptum.literate.errors import ExampleError
from synaptum.literate.outputs import pictures
from synaptum.literate.page import Addition, Replacement, document, page_of, render
from synaptum.literate.parse import Example, read
from synaptum.literate.run import Run, run_all
from synaptum.literate.text import fenced, inline

__all__ = ["Addition", "Published", "Replacement", "publish"]

_STYLES = "assets/literate.css"
_log = logging.getLogger("mkdocs.plugins.literate")


class Published(NamedTuple):
    """An example that has a page.

    Attributes:
        page: The path of its Markdown page in the site.
        file: The path of its source in the site.
        example: Its title, summary and source.
        run: What it printed.
    """

    page: str
    file: str
    example: Example
    run: Run


def publish(examples: str = "examples", *, additions: Sequence[Addition] = ()) -> list[Published]:
    """Add a page for each example, an index and their navigation to the site being built.

    Call it from a mkdocs-gen-files script. Failing examples fail the build, and all are reported.
    Under `mkdocs serve` their pages show the failure instead.

    Args:
        examples: The folder of examples, relative to mkdocs.yml.
        additions: What each page shows besides the example.

    Returns:
        The examples that ran, in the order of the index, for other pages to link to.
    """
    config = FilesEditor.current().config
    project = Path(config.config_file_path).parent
    try:
        catalogue = Catalogue.at(project / examples)
        keys = catalogue.examples()
        _refuse_clashes(catalogue, keys, Path(config.docs_dir))
    except ExampleError as error:
        raise PluginError(str(error)) from None
    cache = project / ".cache" / "literate" / catalogue.root.name
    published, failures = _write_pages(catalogue, keys, cache, additions)
    _write(_STYLES, Path(__file__).with_name("pages.css").read_bytes())
    config.extra_css.insert(0, _STYLES)  # First, so that the project's own styles win.
    config.watch.append(str(catalogue.root))
    if config.nav:
        config.nav = navigation(catalogue, keys, config.nav)
    if failures:
        report = "\n".join([f"{len(failures)} of {len(keys)} examples failed:", *failures])
        if not _serving():
            raise PluginError(report)
        _log.error(report)
    return published


def _write_pages(
    catalogue: Catalogue, keys: list[str], cache: Path, additions: Sequence[Addition]
) -> tuple[list[Published], list[str]]:
    """Return the examples that ran, and a message for each that failed."""
    examples: dict[str, Example | None] = dict.fromkeys(keys)
    outcomes: dict[str, Run | ExampleError] = {}
    observers = [added.observer for added in additions if added.observer]
    remembered = Cache(cache, catalogue, observers)
    for key in keys:
        try:
            examples[key] = read(catalogue, key)
        except ExampleError as error:
            outcomes[key] = error
    outcomes |= _run(catalogue, [key for key in keys if examples[key]], remembered, observers)
    ending = [_download(catalogue), _footer(catalogue, others=len(keys) - 1)]
    published, failures = [], []
    for key, example in examples.items():
        outcome, path = outcomes[key], catalogue.shown(page_of(key))
        if example and isinstance(outcome, Run) and catalogue.options(key).skip:
            page = render(catalogue, example, outcome, ending)  # Additions expect a run.
        elif example and isinstance(outcome, Run):
            page = render(catalogue, example, outcome, [*additions, *ending])
            published.append(Published(path, catalogue.shown(key), example, outcome))
            for _, name, picture in pictures(key, outcome.sections):
                _write(catalogue.shown(name), picture.data)
        else:
            page = document([f"# ⚠ {inline(key)}", fenced(str(outcome), "text")])
            failures.append(str(outcome))
        _write(path, page.encode())
        _write(catalogue.shown(key), example.raw if example else b"")
    _write(catalogue.shown(INDEX), index(catalogue, examples).encode())
    return published, failures


def _run(
    catalogue: Catalogue, keys: list[str], cache: Cache, observers: Sequence[Path]
) -> dict[str, Run | ExampleError]:
    cache.keep_only(keys)
    outcomes: dict[str, Run | ExampleError] = {key: hit for key in keys if (hit := cache.get(key))}
    stale = [key for key in keys if key not in outcomes]
    _log.info("Examples: %d to run, %d unchanged", len(stale), len(outcomes))
    runs = run_all(catalogue, stale, observers, illustrated=True)
    for done, (key, outcome) in enumerate(runs, start=1):
        outcomes[key] = outcome
        if isinstance(outcome, Run):
            cache.put(key, outcome)
        verb = "ran" if isinstance(outcome, Run) else "FAILED"
        verb = "skipped" if catalogue.options(key).skip else verb
        _log.info("[%d/%d] %s %s", done, len(stale), verb, catalogue.shown(key))
    return outcomes


def _download(catalogue: Catalogue) -> Addition:
    """A browser shows a linked `.py` file unless the link has `download`, which takes HTML."""
    directory_urls = FilesEditor.current().config.use_directory_urls

    def download(example: Example, _: Run) -> str:
        labels, shown = catalogue.labels(example.key), catalogue.shown(example.key)
        file, page = (File(path, None, "", directory_urls) for path in (shown, page_of(shown)))
        link = f'<a href="{escape(file.url_relative_to(page))}" download>{inline(shown)}</a>'
        return document([f"## {labels.whole_file}", labels.download.format(link=link)])

    return Replacement("file", download)


def _footer(catalogue: Catalogue, others: int) -> Addition:
    def footer(example: Example, _: Run) -> str:
        labels = catalogue.labels(example.key)
        link = "../" * example.key.count("/") + INDEX
        return document(
            [
                f'<details class="whole-file" data-search-exclude>'
                f"<summary>{labels.show_file}</summary>",
                fenced(example.source.rstrip(), "python"),
                "</details>",
                labels.others[min(others, 2)].format(count=others, index=link),
            ]
        )

    return Addition("file", footer)


def _refuse_clashes(catalogue: Catalogue, keys: list[str], docs: Path) -> None:
    pages = [page_of(key) for key in keys]
    if INDEX in pages:
        raise ExampleError(catalogue.shown("index.py"), "its page would be the index. Rename it.")
    for page in map(catalogue.shown, [INDEX, *pages]):
        if (docs / page).exists():
            raise ExampleError(docs / page, "a generated page has this name. Rename or remove it.")


def _write(name: str, content: bytes) -> None:
    with FilesEditor.current().open(name, "wb") as file:
        file.write(content)


def _serving() -> bool:
    # MkDocs tells plugins which command is running, but not their scripts.
    context = click.get_current_context(silent=True)
    return context is not None and context.info_name == "serve"
