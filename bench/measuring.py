"""What the Python benchmarks share: timing, taking turns, the table, and a scratch machine."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(REPOSITORY / "python/src"))

ORDINARY_ID = 61234

# One sample: how long, in seconds, or how much, in bytes.
Measure = Callable[[], float]


def expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise SystemExit(f"bench: got {got!r}, and not {wanted!r}")


def timed(work: Callable[[], object], wanted: object) -> Measure:
    def measure() -> float:
        start = time.perf_counter()
        got = work()
        elapsed = time.perf_counter() - start
        expect(got, wanted)
        return elapsed

    return measure


def race(ours: Measure, peer: Measure, rounds: int, batch: int = 1) -> tuple[float, float]:
    """Returns both medians. Each side is warmed once, then they take turns in batches."""
    samples: tuple[list[float], list[float]] = ([], [])
    ours(), peer()
    for _ in range(rounds):
        for measure, kept in zip((ours, peer), samples):
            kept += (measure() for _ in range(batch))
    return statistics.median(samples[0]), statistics.median(samples[1])


def descendants_memory() -> float:
    """Returns the PSS of every process below this one."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    total, pending = 0, list(children.get(os.getpid(), ()))
    while pending:
        pid = pending.pop()
        pending += children.get(pid, ())
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        total += next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) << 10
    return total


def heading(title: str) -> None:
    """Begins a table, with the columns that bench/publish gathers."""
    print(f"Python {platform.python_version()}, {os.cpu_count()} CPUs.\n")
    print("| Work | Redoubt | Peer | Ratio | Target | Met |\n" + "| --- " * 6 + "|")
    print(f"| **{title}** | | | | | |")


def rounded(figure: float) -> str:
    """Keeps about as many digits as a measurement is good for."""
    return f"{figure:.{sum(figure < limit for limit in (100, 10, 0.2))}f}"


def amount(figure: float, unit: str) -> str:
    if unit == "ms" and figure >= 1:
        return f"{rounded(figure)} s"
    return f"{rounded(figure * {'ms': 1e3, 'MB': 1e-6}[unit])} {unit}"


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def row(
    work: str,
    peer: str,
    figures: tuple[float, float],
    most: float = 0,
    unit: str = "ms",
    note: str = "",
) -> None:
    """Prints a comparison. The target, if there is one, is the largest ratio that will do."""
    ours, theirs = figures
    limit = f"1/{1 / most:.0f}" if 0 < most < 0.5 else f"{most:g}"
    target = f"at most {limit} | {verdict(ours / theirs <= most)}" if most else "|"
    cells = f"{amount(ours, unit)}{note} | {peer}: {amount(theirs, unit)}"
    print(f"| {work} | {cells} | {rounded(ours / theirs)} | {target} |", flush=True)


def bound(work: str, size: float, limit: float = 0) -> None:
    """Prints a number of bytes, which must stay under the limit if there is one."""
    target = f"under {limit / 1e6:g} MB | {verdict(size < limit)}" if limit else "|"
    print(f"| {work} | {amount(size, 'MB')} | | | {target} |", flush=True)


def main(report: Callable[[int], None]) -> None:
    """Calls `report` with a number of rounds, in a scratch home, as an ordinary user."""
    parser = argparse.ArgumentParser(description=sys.modules[report.__module__].__doc__)
    parser.add_argument("--quick", action="store_true", help="one round: only shows that it works")
    parser.add_argument("--dir", default="/var/tmp", help="a folder on the disk to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="redoubt-bench-", dir=options.dir) as scratch:
        if os.geteuid() == 0:
            raise SystemExit(as_ordinary_user(Path(scratch), options.quick))
        for name in [n for n in os.environ if n.startswith(("XDG_", "REDOUBT_HOME"))]:
            del os.environ[name]
        for name in ("HOME", "TMPDIR"):
            os.environ[name] = os.path.join(scratch, name.lower())
            os.mkdir(os.environ[name])
        tempfile.tempdir = None
        os.chdir(os.environ["HOME"])
        report(1 if options.quick else 15)


def as_ordinary_user(scratch: Path, quick: bool) -> int:
    """Runs a copy, since that user may be unable to read the clone."""
    for folder in ("bench", "bin", "python/src", "python-compat/src"):
        shutil.copytree(REPOSITORY / folder, scratch / folder, symlinks=True)
    os.chown(scratch, ORDINARY_ID, ORDINARY_ID)
    script = f"bench/{Path(sys.argv[0]).name}"
    return subprocess.run(
        [sys.executable, script, "--dir", str(scratch), *["--quick"] * quick],
        cwd=scratch,
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin:/usr/local/bin"},
        user=ORDINARY_ID,
        group=ORDINARY_ID,
        extra_groups=[],
    ).returncode
