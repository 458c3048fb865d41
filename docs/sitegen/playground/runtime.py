"""The files that a browser needs to run an example: fetched or built once, and kept in a cache."""

from __future__ import annotations

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from sitegen.files import log

HERE = Path(__file__).parent
# The library imports its other dependencies only for a real model or the command line.
_PACKAGES = ("docstring-parser", "msgspec", "pydantic")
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
    files: list[Path]

    @property
    def wheels(self) -> list[Path]:
        return [file for file in self.files if file.suffix == ".whl"]

    def packages(self) -> set[str]:
        """The names that its wheels let a program import."""
        names: set[str] = set()
        for wheel in self.wheels:
            with zipfile.ZipFile(wheel) as archive:
                names |= {name.split("/")[0].removesuffix(".py") for name in archive.namelist()}
        return names


def prepare(project: Path, cache: Path) -> Runtime:
    """Raises `Unavailable` if the cache lacks something, and npm or a registry is out of reach."""
    names = [*_PACKAGES, _PRICES] if find_spec("genai_prices") else _PACKAGES
    pins = [f"{name}=={version(name)}" for name in names]
    recipe = _digest([HERE / "package.json", HERE / "editor.js", Path(__file__)])
    scripts = _cached(cache / "scripts", recipe, _fetch_scripts)
    lock = scripts / "pyodide-lock.json"
    wheels = _cached(cache / "wheels", f"{recipe}{pins}", lambda to: _fetch_wheels(pins, lock, to))
    sources = [project / "pyproject.toml", *_tree(project / "src"), *_tree(project / "examples")]
    ours = _cached(cache / "ours", _digest(sources), lambda to: _build_wheel(project, to))
    return Runtime([file for folder in (scripts, wheels, ours) for file in _tree(folder)])


def _cached(shelf: Path, key: str, fill: Callable[[Path], None]) -> Path:
    """The folder that `fill` made for this key. It appears whole, and replaces older ones."""
    folder = shelf / hashlib.sha256(key.encode()).hexdigest()[:16]
    if not folder.is_dir():
        shelf.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=shelf) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            fill(draft)
            if not folder.is_dir():  # Another build may have been quicker.
                draft.rename(folder)
        for old in set(shelf.glob("[!.]*")) - {folder}:
            shutil.rmtree(old, ignore_errors=True)
    return folder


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


def _build_wheel(project: Path, target: Path) -> None:
    from hatchling.builders.wheel import WheelBuilder  # Slow to import, and seldom needed.

    list(WheelBuilder(str(project)).build(directory=str(target), versions=["standard"]))


def _call(what: str, command: list[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{what} took more than {_PATIENCE} s") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in lines if "error" in line.lower()), "no reason given")
        raise Unavailable(f"{what} failed ({cause.strip()[:200]})")


def _tree(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return sorted(path for path in found if path.is_file())


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(bytes(path) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
