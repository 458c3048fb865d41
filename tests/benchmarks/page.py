"""From the recorded results to the Performance page's tables and chart."""

import re
from pathlib import Path

from tests.benchmarks import chart
from tests.benchmarks.runtimes import OURS, PATIENCE, PROJECT

RESULTS = Path(__file__).with_name("results.json")
PAGE = PROJECT / "docs/guides/performance.md"

# The title, measure, figure and unit, and by how many times the best peer is to be beaten.
_RACES = (
    ("CPU per turn, in memory", "memory", "cpu_us", "µs", 4),
    ("CPU per turn, on SQLite", "sqlite", "cpu_us", "µs", 5),
    ("CPU per turn, over HTTP", "http", "cpu_us", "µs", 3),
    ("CPU per turn, over HTTP, streamed", "streamed", "cpu_us", "µs", 3),
    ("500 runs at once, on one file", "concurrent", "wall_s", "s", 10),
    ("Resume at turn 100", "resume", "wall_ms", "ms", 1),
    ("Import", "import", "wall_ms", "ms", 3),
)
# These have a bound of their own instead.
_BOUNDS = (
    ("Longest stall of the loop, 500 runs", "concurrent", "stall_ms", "ms", 100),
    ("Time per turn, 1,000 turns ÷ 100", "long", "slowdown", "", 1.2),
    ("Disk ÷ payload, worst length finished", "worst", "disk", "", 2),
)
_ON_DISK = (
    ("Syncs per turn", "syncs", "syncs", ""),
    ("Time per turn, 100 turns", "sqlite", "wall_us", "µs"),
    ("Time per turn, 1,000 turns", "long", "wall_us", "µs"),
    ("Disk ÷ payload, 100 turns", "sqlite", "disk", ""),
    ("Disk ÷ payload, 1,000 turns", "long", "disk", ""),
)
_SCALE = {
    "crowd": "10,000 runs at once, on one file | All finish in {wall_s} s, with {kb_per_run} kB of "
    "memory each. The longest stall of the loop is {stall_ms} ms.",
    "long-resume": "Resume at turn 10,000 | {wall_ms} ms. The longest stall is {stall_ms} ms.",
    "listing": "100,000 runs in the store, 100 of them waiting | `pending` takes {pending_ms} ms, "
    "listing the waiting runs {waiting_ms} ms, and listing them all {all_ms} ms.",
    "growth": "20,000 runs, 100 at a time | The process holds {early_mb} MB after 2,000 and "
    "{late_mb} MB after the last.",
}
_PROFILE = """\
| In memory | Share of the CPU |
| --- | --- |
| `engine`: deciding, gating, driving and writing | {engine}% |
| `journal`: encoding, checksums, decoding, applying, making steps | {journal}% |
| `context`, `tools`, `stores` | {context}%, {tools}%, {stores}% |
| Values, the gateway, asyncio and the workload itself | {rest}% |
| *The costliest single function* | {largest}% |

| On SQLite | CPU per turn |
| --- | --- |
| The loop's thread: the turn itself, and going to sleep and waking four times | {loop_us} µs |
| The writer's thread: four transactions, each synced | {writer_us} µs |
| *Four synced commits of one row, with no runtime and no thread* | {bare_us} µs |
| *The same commits, each handed to a thread and awaited* | {threaded_us} µs |"""


def files(results):
    """The text that the page and its charts should have. Tables go between named comments."""
    figures, text = _with_worst_disk(results["figures"]), PAGE.read_text(encoding="utf-8")
    parts = {
        "targets": _table(["Measure", OURS, "Best peer", "Target", "Result"], _targets(figures)),
        "disk": _table(["", *(title for title, *_ in _ON_DISK)], _on_disk(figures)),
        "scale": _table(["Case", "Result"], _scale(figures)),
        "profile": _filled(_PROFILE, figures["profile"]),
        "machine": _machine(results),
    }
    for name, part in parts.items():
        text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1\n{part}\n\n\2", text)
    panels = {title: _bars(figures[name], key, unit) for title, name, key, unit, _ in _RACES[:6]}
    charts = {theme: chart.draw(panels, theme) for theme in chart.THEMES}
    return {PAGE: text} | {PROJECT / f"docs/assets/speed-{t}.svg": svg for t, svg in charts.items()}


def number(value):
    """Two or three digits: a second run would not repeat more."""
    if value >= 10:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def _words(found, key, unit):
    return f"{number(found[key])} {unit}".strip() if found else f"not done in {PATIENCE} s"


def _with_worst_disk(figures):
    """A peer that ran out of time at one length is judged on the others."""
    lengths, worst = [figures[name] for name in ("short", "sqlite", "long")], {}
    for runtime in figures["sqlite"]:
        ratios = [each[runtime]["disk"] for each in lengths if each.get(runtime)]
        worst[runtime] = {"disk": max(ratios)} if ratios else None
    return figures | {"worst": worst}


def _targets(figures):
    for row in (*_RACES, *_BOUNDS):
        title, name, key, unit, target = row
        peers = {runtime: found for runtime, found in figures[name].items() if found}
        ours, best = peers.pop(OURS), min(peers, key=lambda runtime: peers[runtime][key])
        if row in _RACES:
            times = peers[best][key] / ours[key]
            wanted = f"{target}× less" if target > 1 else "no slower"
            result = f"{'met' if times >= target else '**missed**'}: {number(times)}×"
        else:
            wanted = f"at most {target} {unit}".strip()
            result = "met" if ours[key] <= target else "**missed**"
        theirs = f"{_words(peers[best], key, unit)} ({best})"
        yield [title, _words(ours, key, unit), theirs, wanted, result]


def _on_disk(figures):
    for runtime in figures["sqlite"]:
        yield [runtime, *(_words(figures[name][runtime], *how) for _, name, *how in _ON_DISK)]


def _scale(figures):
    for name, row in _SCALE.items():
        yield [_filled(row, figures[name])]


def _filled(text, found):
    return text.format_map({key: number(value) for key, value in found[OURS].items()})


def _bars(found, key, unit):
    return [(name, each and each[key], _words(each, key, unit)) for name, each in found.items()]


def _machine(results):
    machine = results["machine"]
    loads = [load for name, load in results["loads"].items() if name not in ("syncs", "growth")]
    peers = ", ".join(re.sub(r"(\[.*\])?==", " ", pin) for pin in machine["peers"])
    return (
        "The machine: {cores} cores of an {cpu}, Python {python}, SQLite {sqlite}. ".format(
            **machine
        )
        + f"While times were taken, the load average was {min(loads)} to {max(loads)}.\n\n"
        + f"The peers: {peers}."
    )


def _table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
