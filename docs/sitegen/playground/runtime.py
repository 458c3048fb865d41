"""The files that a browser needs to run an example: fetched or built once, and kept in a cache."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from sitegen.cache import cached, digest, tree
from sitegen.files import log

HERE = Path(__file__).parent
# The library imports its other dependencies only for a real model or the command line.
_PACKAGES = ("docstring-parser", "jsonschema", "msgspec", "pydantic")
# Reports use this extra wherever it is installed, so the browser must have it if the build does.
_PRICES = "genai-prices"
_PYODIDE = (
    "pyodide.mjs",
    "pyodide.asm.mjs",
    "pyodide.asm.wasm",
    "pyodide-lock.json",
    "python_stdlib.zip",
)
_PATIENCE = 300


class Unavailable(Exception):
    """Something could not be fetched. The message is one line."""


@dataclass(frozen=True)
class Runtime:
    """What was fetched, and our own wheel, which the site publishes with or without these."""

    files: list[Path]
    ours: Path

    @property
    def wheels(self) -> list[Path]:
        return [file for file in self.files if file.suffix == ".whl"]

    def packages(self) -> set[str]:
        """The names that its wheels let a program import."""
        names: set[str] = set()
        for wheel in [*self.wheels, self.ours]:
            with zipfile.ZipFile(wheel) as archive:
                names |= {name.split("/")[0].removesuffix(".py") for name in archive.namelist()}
        return names


def prepare(ours: Path, cache: Path) -> Runtime:
    """Raises `Unavailable` if the cache lacks something, and npm or a registry is out of reach."""
    names = [*_PACKAGES, _PRICES] if find_spec("genai_prices") else _PACKAGES
    pins = [f"{name}=={version(name)}" for name in names]
    recipe = digest([HERE / "package.json", HERE / "editor.js", Path(__file__)])
    scripts = cached(cache / "scripts", recipe, _fetch_scripts)
    lock = scripts / "pyodide-lock.json"
    wheels = cached(cache / "wheels", f"{recipe}{pins}", lambda to: _fetch_wheels(pins, lock, to))
    return Runtime([*tree(scripts), *tree(wheels)], ours)


def _fetch_scripts(target: Path) -> None:
    if not (npm := shutil.which("npm")):
        raise Unavailable("npm is not installed")
    work = target.parent
    for name in ("package.json", "editor.js"):
        shutil.copy(HERE / name, work)
    quietly = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    _call("npm install", [npm, "install", "--fetch-retries=0", *quietly], work)
    _call("esbuild", [npm, "run", "bundle", *quietly, "--", f"--outdir={target.name}"], work)
    for name in _PYODIDE:
        shutil.copy(work / "node_modules" / "pyodide" / name, target)
    log.info("Fetched Pyodide and the editor, for the Run button")


def _fetch_wheels(pins: list[str], lock: Path, target: Path) -> None:
    info = json.loads(lock.read_bytes())["info"]
    command = [sys.executable, "-m", "pip", "download", "--disable-pip-version-check"]
    command += ["--retries=0", "--only-binary=:all:", f"--python-version={info['python']}"]
    command += [f"--platform=pyemscripten_{info['abi_version']}_wasm32", *pins]
    _call("pip download", command, target)


def _call(what: str, command: list[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{what} took more than {_PATIENCE} s") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in lines if "error" in line.lower()), "no reason given")
        raise Unavailable(f"{what} failed ({cause.strip()[:200]})")
