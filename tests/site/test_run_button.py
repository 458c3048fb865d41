"""Which examples get the Run button, and a build that cannot fetch what the button needs."""

import logging
import socket

import pytest

from sitegen.files import Site
from sitegen.playground.panel import OBSERVER, lacking, playground
from sitegen.words import WORDS
from synaptum.literate.catalogue import Catalogue

IN_THE_BROWSER = {"msgspec", "synaptum", "typing_extensions"}
THREADS_THAT_A_BROWSER_DOES_WITHOUT = """
    import asyncio, synaptum
    asyncio.run(asyncio.to_thread(print))
    asyncio.run(synaptum.SqliteCheckpointer("runs.db").claim("r"))
"""
SPAWN = """
    import multiprocessing
    if __name__ == "__main__":
        child = multiprocessing.get_context("spawn").Process(target=print)
        child.start()
        child.join()
"""


@pytest.mark.parametrize(
    ("program", "need"),
    [
        (THREADS_THAT_A_BROWSER_DOES_WITHOUT, ""),
        ("import subprocess, socket, threading", ""),
        ("import os; os.system('exit')", "other processes"),
        (SPAWN, "other processes"),
        ("import socket; socket.create_server(('127.0.0.1', 0)).close()", "network sockets"),
        ("import concurrent.futures as f; f.ThreadPoolExecutor().submit(print)", "threads"),
        ("import jinja2", "the package `jinja2`"),
    ],
    ids=["spare threads", "imports", "shell", "spawn", "socket", "pool", "package"],
)
def test_what_an_example_needs_is_seen_from_its_run(observe, program, need):
    assert lacking(observe(OBSERVER, program), IN_THE_BROWSER, WORDS["en"]) == need


@pytest.mark.parametrize("missing", ["npm", "the network"])
def test_without_it_there_is_no_button_and_one_line_says_so(missing, tmp_path, monkeypatch, caplog):
    with socket.socket() as closed, caplog.at_level(logging.INFO, "mkdocs"):
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("npm_config_registry", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("npm_config_noproxy", "127.0.0.1")
        monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))
        if missing == "npm":
            monkeypatch.setenv("PATH", str(tmp_path))
        site, catalogue = Site(tmp_path, "Kitchen", "", "", []), Catalogue.at(tmp_path)
        addition = playground(site, tmp_path / "ours.whl", catalogue, tmp_path / "cache")
    (record,) = caplog.records
    assert record.levelno == logging.INFO  # A warning would fail a strict build.
    assert record.message.startswith("Building without the Run button: npm ")
    assert "\n" not in record.message
    assert addition.render(None, None) == ""
    assert site.files == {}
    assert list((tmp_path / "cache").glob("*/*")) == []
