"""Measures checkpoints, restores and forks from the SDK, at two sizes, and prints Markdown.

    python bench/rewind.py [--quick] [--dir FOLDER]

It needs git, strace, bin/redoubt-bench, 6 GB of memory and 4 GB of disk. A restore or a fork is
timed through to the result of the next cell, which shows that the variables are the right ones.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from measuring import (
    REPOSITORY,
    Measure,
    bound,
    descendants_memory,
    expect,
    heading,
    main,
    race,
    row,
)

# isort: split
from redoubt import Sandbox

FILES, ROWS, FORKS = 50_000, 12_500_000, 100
# For what either side leaves to be done afterwards, such as a process to take apart.
PAUSE = 0.15
FRAME = """
import numpy, pandas
df = pandas.DataFrame(numpy.random.default_rng(0).random(({rows}, 10)))
df.iat[0, 0] = 1
"""
GIT = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]


class Clock:
    """Times work, and remembers when that was."""

    def __init__(self) -> None:
        self.spans: list[tuple[float, float]] = []

    def __call__(self, work: Callable[[], object]) -> float:
        os.sync()  # or an fsync would wait for what the other side wrote, and never synced
        time.sleep(PAUSE)
        began, start = time.time(), time.perf_counter()
        work()
        elapsed = time.perf_counter() - start
        self.spans.append((began, began + elapsed))
        return elapsed


class Tree:
    """A tree of source files, and a copy of it with a git folder of its own."""

    def __init__(self, files: int) -> None:
        self.ours, self.theirs = Path(f"ours-{files}").resolve(), Path(f"git-{files}").resolve()
        plant = [f"{REPOSITORY}/bin/redoubt-bench", "-plant", f"{self.ours}", "-files", f"{files}"]
        subprocess.run(plant, check=True)
        self.names = [path.relative_to(self.ours) for path in sorted(self.ours.rglob("*.go"))]
        expect(len(self.names), files)
        self.random = random.Random(0)
        self.copying = Clock()(
            lambda: subprocess.run(["cp", "-a", self.ours, self.theirs], check=True)
        )
        self.git("init", "-q")
        self.commit()
        self.git("repack", "-adq", "--window=0")  # as git would by itself, and be the quicker for
        os.sync()

    def git(self, *args: str) -> str:
        folders = ["--git-dir", f"{self.theirs}.git", "--work-tree", "."]
        return subprocess.check_output([*GIT, *folders, *args], cwd=self.theirs, text=True)

    def commit(self) -> None:
        self.git("add", "-A")
        self.git("commit", "-qm", "Checkpoint")

    def reset(self) -> None:
        self.git("reset", "-q", "--hard")
        self.git("clean", "-qfd")

    def edit(self, root: Path) -> tuple[Path, bytes]:
        """Returns the file, and what it held."""
        path = root / self.random.choice(self.names)
        before = path.read_bytes()
        path.write_bytes(before + b"// %d\n" % self.random.getrandbits(64))
        return path, before


class Ours:
    """Redoubt's side of each row."""

    def __init__(self, sandbox: Sandbox, tree: Tree | None, rows: int) -> None:
        self.sandbox, self.tree, self.clock = sandbox, tree, Clock()
        self.py = sandbox.python()
        self.py.run(FRAME.format(rows=rows) if rows else "x = 1", check=True)
        self.variable = "df.iat[0, 0]" if rows else "x"
        self.saved = sandbox.checkpoint()

    def look(self, sandbox: Sandbox) -> None:
        expect(sandbox.python().run(f"int({self.variable})").value, "1")

    def checkpoint(self) -> float:
        edited = [self.tree.edit(self.tree.ours)[0].name] if self.tree else []
        before = self.saved
        elapsed = self.clock(lambda: setattr(self, "saved", self.sandbox.checkpoint()))
        changes = self.sandbox.diff(before, self.saved, variables=False).files
        expect([Path(change.path).name for change in changes], edited)
        expect([session.captured for session in self.saved.sessions], [True])
        return elapsed

    def restore(self) -> float:
        self.py.run(f"{self.variable} = 2", check=True)
        edited = [self.tree.edit(self.tree.ours)] if self.tree else []

        def work() -> None:
            self.sandbox.restore(self.saved)
            self.look(self.sandbox)

        elapsed = self.clock(work)
        for path, before in edited:
            expect(path.read_bytes(), before)
        return elapsed

    def fork(self) -> float:
        with contextlib.ExitStack() as stack:
            return self.clock(lambda: self.look(stack.enter_context(self.sandbox.fork())))

    def memory_of_a_fork(self) -> float:
        time.sleep(1)
        before = descendants_memory()
        with contextlib.ExitStack() as stack:
            for _ in range(FORKS):
                self.look(stack.enter_context(self.sandbox.fork()))
            time.sleep(1)
            return (descendants_memory() - before) / FORKS


def with_git(tree: Tree) -> tuple[Measure, Measure]:
    def commit() -> float:
        path, _ = tree.edit(tree.theirs)
        elapsed = Clock()(tree.commit)
        expect(Path(tree.git("diff", "--name-only", "HEAD~", "HEAD").strip()).name, path.name)
        return elapsed

    def reset() -> float:
        path, before = tree.edit(tree.theirs)
        elapsed = Clock()(tree.reset)
        expect(path.read_bytes(), before)
        return elapsed

    return commit, reset


def with_pickle(rows: int) -> tuple[Measure, Measure]:
    namespace: dict[str, object] = {}
    exec(FRAME.format(rows=rows), namespace)
    file = Path("frame.pickle")

    def dump() -> float:
        file.unlink(missing_ok=True)
        with file.open("wb") as out:
            return Clock()(lambda: pickle.dump(namespace["df"], out, pickle.HIGHEST_PROTOCOL))

    def load() -> float:
        loaded = []
        with file.open("rb") as source:
            elapsed = Clock()(lambda: loaded.append(pickle.load(source)))
        expect(loaded[0].shape, (rows, 10))
        return elapsed

    return dump, load


@contextlib.contextmanager
def traced() -> Iterator[Path]:
    """Runs the program under strace, and yields the log of its waits for the disk."""
    log, wrapper = Path("strace.log").resolve(), Path("traced").resolve()
    calls = "fsync,fdatasync,syncfs,sync_file_range"
    wrapper.write_text(
        f"#!/bin/sh\nexec strace -f -ff --seccomp-bpf -qq -ttt -T -e trace={calls} -e signal=none"
        f" -o '{log}/of' '{REPOSITORY}/bin/redoubt' \"$@\"\n"
    )
    wrapper.chmod(0o755)
    shutil.rmtree(log, ignore_errors=True)
    log.mkdir()
    os.environ["REDOUBT_BINARY"] = str(wrapper)
    try:
        yield log
    finally:
        del os.environ["REDOUBT_BINARY"]


def syncing(tree: Tree | None, rows: int, works: list[str]) -> list[float]:
    """Returns the median time that each work waits for the disk. Tracing slows all but that."""
    with traced() as log, Sandbox(tree.ours if tree else None) as sandbox:
        ours, rounds = Ours(sandbox, tree, rows), 7
        for work in works:
            for _ in range(rounds):
                getattr(ours, work)()
    text = "".join(file.read_text() for file in log.iterdir())
    waits = [(float(at), float(took)) for at, took in re.findall(r"(?m)^(\S+) .*<([\d.]+)>$", text)]
    expect(bool(waits), True)
    sums = [sum(took for at, took in waits if start <= at < end) for start, end in ours.clock.spans]
    return [statistics.median(sums[at : at + rounds]) for at in range(0, len(sums), rounds)]


def at_size(divisor: int, rounds: int) -> None:
    files, rows = FILES // divisor, ROWS // divisor
    tree, frame = Tree(files), f"a {rows * 80 // 10**6:,} MB DataFrame"
    full = divisor == 1  # only that size has targets

    def compare(work: str, peer: str, times: tuple[float, float], wait: float, gain: int) -> None:
        row(work, peer, times, full / gain, note=f" (fsync {wait / times[0]:.0%})")

    commit, reset = with_git(tree)
    waits = syncing(tree, 0, ["checkpoint", "restore"])
    with Sandbox(tree.ours) as sandbox:
        ours, work = Ours(sandbox, tree, 0), f"after one edit in {files:,} files"
        compare(f"Checkpoint {work}", "git", race(ours.checkpoint, commit, rounds), waits[0], 30)
        compare(f"Restore {work}", "git", race(ours.restore, reset, rounds), waits[1], 30)

    dump, load = with_pickle(rows)
    waits = syncing(None, rows, ["checkpoint", "restore"])
    with Sandbox() as sandbox:
        ours, work = Ours(sandbox, None, rows), f"with {frame}"
        compare(f"Checkpoint {work}", "pickle", race(ours.checkpoint, dump, rounds), waits[0], 30)
        compare(f"Restore {work}", "pickle", race(ours.restore, load, rounds), waits[1], 30)

    waits = syncing(tree, rows, ["fork"])
    with Sandbox(tree.ours) as sandbox:
        ours = Ours(sandbox, tree, rows)
        row(f"First fork of {files:,} files", "`cp -a`", (ours.fork(), tree.copying))
        times = race(ours.fork, lambda: dump() + load(), rounds)
        compare("Fork with both", "pickle both ways", times, waits[0], 20)
        bound(f"PSS of each of {FORKS} such forks", ours.memory_of_a_fork(), full * 15e6)


def report(rounds: int) -> None:
    if not (shutil.which("git") and shutil.which("strace")):
        raise SystemExit("bench: this needs git and strace on PATH")
    heading("Rewinding and forking")
    for divisor in 1, 10:
        at_size(divisor, rounds)


if __name__ == "__main__":
    main(report)
