"""The real site, built once and served on loopback below a path, as GitHub Pages serves it."""

import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

PROJECT = Path(__file__).parents[2]
# Only a bound on how long a failure takes to show: Python starts slowly on a busy machine.
PATIENCE_MS = 60_000
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=PATIENCE_MS)


@dataclass(frozen=True)
class Site:
    folder: Path
    url: str


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        """The tests watch requests from the browser's side."""


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """A served folder, for sites to be built in."""
    root = tmp_path_factory.mktemp("served")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Site(root, f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


@pytest.fixture(scope="session")
def site(host):
    built = Site(host.folder / "project", f"{host.url}project/")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", built.folder]
    env = {**os.environ, "SITE_URL": built.url}
    done = subprocess.run(command, cwd=PROJECT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "without the Run button" not in done.stderr, done.stderr
    return built


@pytest.fixture
async def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need `chromium` on the PATH. On Debian: apt install chromium"
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def complaints():
    """What went wrong in the browser. A test that expects something here takes it out."""
    found = []
    yield found
    assert found == []


@pytest.fixture
async def tab(browser, site, complaints):
    """A tab in which a console error, a failed download or another host fails the test."""

    def complain(when, what):
        if when:
            complaints.append(what)

    ours = (site.url, "data:", "blob:")
    context = await browser.new_context(base_url=site.url)
    context.set_default_timeout(PATIENCE_MS)
    context.on("request", lambda r: complain(not r.url.startswith(ours), f"asked for {r.url}"))
    context.on("response", lambda r: complain(r.status >= 400, f"{r.status} for {r.url}"))
    context.on("console", lambda m: complain(m.type == "error", f"console: {m.text}"))
    context.on("weberror", lambda e: complain(True, f"uncaught: {e.error}"))
    return await context.new_page()
