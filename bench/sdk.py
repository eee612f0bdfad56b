"""Measures the Python SDK beside its peers, confined and logged, and prints a Markdown table.

    python bench/sdk.py [--quick] [--dir FOLDER]

Each side of a row does the same work, in alternation, and its result is checked. A missed target
is reported, and is not an error. Started by root, it measures as an ordinary user.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import pickle
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(REPOSITORY / "python/src"))

from redoubt import Sandbox  # noqa: E402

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


@contextlib.contextmanager
def jupyter() -> Iterator[Callable[[str], str]]:
    """Starts ipykernel with jupyter_client's defaults, and yields a way to evaluate a cell."""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)

    def evaluate(code: str) -> str:
        messages: list[Any] = []
        client.execute_interactive(code, output_hook=messages.append)
        results = (m["content"] for m in messages if m["msg_type"] == "execute_result")
        return str(next(results)["data"]["text/plain"])

    try:
        yield evaluate
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def trivial_cell(rounds: int) -> tuple[float, float]:
    with Sandbox() as sb, jupyter() as evaluate:
        py = sb.python()
        ours, peer = (
            timed(lambda: py.run("1 + 1").value, "2"),
            timed(lambda: evaluate("1 + 1"), "2"),
        )
        return race(ours, peer, rounds, batch=50)


def first_cell(rounds: int) -> tuple[float, float]:
    def starting(first: Callable[[contextlib.ExitStack], object]) -> Measure:
        def measure() -> float:
            with contextlib.ExitStack() as stack:  # neither side's shutdown is timed
                return timed(lambda: first(stack), "2")()

        return measure

    ours = starting(lambda stack: stack.enter_context(Sandbox()).python().run("1 + 1").value)
    return race(ours, starting(lambda stack: stack.enter_context(jupyter())("1 + 1")), rounds)


def command(rounds: int) -> tuple[float, float]:
    with Sandbox() as sb:
        ours = timed(lambda: sb.run("true").exit_code, 0)
        peer = timed(lambda: subprocess.run("true", shell=True).returncode, 0)
        return race(ours, peer, rounds, batch=50)


def large_frame(rounds: int) -> tuple[float, float]:
    import numpy
    import pandas

    frame = pandas.DataFrame(numpy.random.default_rng(0).random((2_500_000, 10)))

    def through_a_file() -> object:
        with tempfile.TemporaryFile() as file:
            pickle.dump(frame, file, pickle.HIGHEST_PROTOCOL)
            file.seek(0)
            return pickle.load(file).shape

    with Sandbox() as sb:
        py = sb.python()
        medians = race(
            timed(lambda: py.set(df=frame), None), timed(through_a_file, frame.shape), rounds
        )
        expect(py.run("float(df.sum().sum())").value, repr(float(frame.sum().sum())))
        return medians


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


def idle_memory(rounds: int) -> tuple[float, float]:
    def ours() -> float:
        with Sandbox() as sb:
            expect(sb.python().run("1 + 1").value, "2")
            time.sleep(1)
            return descendants_memory()

    def peer() -> float:
        with jupyter() as evaluate:
            expect(evaluate("1 + 1"), "2")
            time.sleep(1)
            return descendants_memory()

    return race(ours, peer, min(rounds, 3))


def report(rounds: int) -> None:
    print(f"\n## The Python SDK\n\nPython {platform.python_version()}, {os.cpu_count()} CPUs.\n")
    print("| Work | Redoubt | Peer | Its figure | Ours ÷ its | Target | Met |")
    print("| --- | ---: | --- | ---: | ---: | --- | --- |")

    def row(
        work: str, peer: str, run: Callable[[int], tuple[float, float]], most: float, target: str
    ) -> None:
        ours, theirs = run(rounds)
        scale, unit = (1e-6, "MB") if run is idle_memory else (1e3, "ms")
        ratio = ours / theirs
        faster = f" ({1 / ratio:.1f}× faster)" if "faster" in target else ""
        print(
            f"| {work} | {ours * scale:.2f} {unit} | {peer} | {theirs * scale:.2f} {unit} "
            f"| {ratio:.2f}{faster} | {target} | {'yes' if ratio <= most else 'NO'} |",
            flush=True,
        )

    # Before anything large is loaded, which would slow the peers' forks and share their pages.
    row('`sb.run("true")`', "`subprocess.run`, unconfined", command, 2, "at most 2×")
    row("One trivial cell", "ipykernel, by jupyter_client", trivial_cell, 1 / 6, "6× faster")
    row("New sandbox to first result", "starting ipykernel", first_cell, 1 / 8, "8× faster")
    row("PSS when idle, with the host side", "ipykernel", idle_memory, 0.5, "under half")
    row("`set` of a 200 MB DataFrame", "pickle to a file and back", large_frame, 2, "at most 2×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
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
    for folder in ("bench", "bin", "python/src"):
        shutil.copytree(REPOSITORY / folder, scratch / folder)
    os.chown(scratch, ORDINARY_ID, ORDINARY_ID)
    return subprocess.run(
        [sys.executable, "bench/sdk.py", "--dir", str(scratch), *["--quick"] * quick],
        cwd=scratch,
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"},
        user=ORDINARY_ID,
        group=ORDINARY_ID,
        extra_groups=[],
    ).returncode


if __name__ == "__main__":
    main()
