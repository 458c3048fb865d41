"""Synaptum beside its peers, on Linux. docs/guides/performance.md gives the method.

nox -s bench                                   every measure
nox -s bench -- sqlite http --only synaptum    some of them
nox -s bench -- --record                       every measure, then rewrite the page's figures
nox -s bench -- soak 200                       one of the scripts below, with its arguments
"""

import argparse
import ast
import json
import os
import platform
import sqlite3
import subprocess
import sys
from pathlib import Path

from tests.benchmarks import page
from tests.benchmarks.measures import MEASURES, take
from tests.benchmarks.runtimes import ENVIRONMENTS, PATIENCE, RUNTIMES, interpreter

SCRIPTS = (
    "chaos",
    "concurrent_calls",
    "context_cost",
    "postgres_writes",
    "site_build",
    "soak",
    "streaming_clients",
)


def parse():
    parser = argparse.ArgumentParser(
        prog="nox -s bench --",
        description=__doc__,
        epilog="\n".join(["scripts:", *(f"  {name:19}{summary(name)}" for name in SCRIPTS)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    drivers = [runtime.driver for runtime in RUNTIMES]
    parser.add_argument("measures", nargs="*", help=", ".join(MEASURES))
    parser.add_argument("--only", nargs="+", choices=drivers, default=drivers)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--record", action="store_true", help="keep the figures, for the page")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"no measure is called {unknown.pop()}")
    if options.record and set(options.only) != set(drivers):
        parser.error("--record compares all the runtimes, so it does not go with --only")
    return options


def summary(script):
    source = Path(__file__).with_name(f"{script}.py").read_text(encoding="utf-8")
    return ast.get_docstring(ast.parse(source)).splitlines()[0]


def machine():
    about = Path("/proc/cpuinfo").read_text().partition("model name")[2]
    return {
        "cpu": about.partition("\n")[0].strip("\t: ") or platform.machine(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "peers": sorted({pin for pins in ENVIRONMENTS.values() for pin in pins if "==" in pin}),
    }


def main(options):
    runtimes = [runtime for runtime in RUNTIMES if runtime.driver in options.only]
    for runtime in runtimes:
        interpreter(runtime.environment)
    for name in options.measures or MEASURES:
        figures, load = take(name, runtimes, options.rounds), round(os.getloadavg()[0], 1)
        print(f"{name} (load average {load})")
        for runtime, found in figures.items():
            shown = "  ".join(f"{key} {page.number(value)}" for key, value in (found or {}).items())
            print(f"  {runtime:18}{shown or f'over {PATIENCE} s'}", flush=True)
        if options.record and (missing := record(name, figures, load)):
            print(f"Recorded. The page waits for {', '.join(missing)}.")


def record(name, figures, load):
    """Keep a measure beside the others from this set-up, and return those that it still lacks."""
    kept = json.loads(page.RESULTS.read_text()) if page.RESULTS.exists() else {}
    if kept.get("machine") != machine():
        kept = {"machine": machine(), "loads": {}, "figures": {}}
    kept["figures"][name], kept["loads"][name] = figures, load
    page.RESULTS.write_text(json.dumps(kept, indent=1) + "\n")
    missing = [each for each in MEASURES if each not in kept["figures"]]
    if not missing:
        for path, text in page.files(kept).items():
            path.write_text(text, encoding="utf-8")
    return missing


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in SCRIPTS:
        script = f"tests.benchmarks.{sys.argv[1]}"
        sys.exit(subprocess.call([sys.executable, "-m", script, *sys.argv[2:]]))
    main(parse())
