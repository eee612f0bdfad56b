"""Measures the Python SDK beside its peers, confined and logged, and prints a Markdown table.

    python bench/sdk.py [--quick] [--dir FOLDER]

Each side of a row does the same work, in alternation, and its result is checked. A missed target
is reported, and is not an error. Started by root, it measures as an ordinary user.
"""

from __future__ import annotations

import contextlib
import pickle
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from measuring import Measure, descendants_memory, expect, heading, main, race, row, timed

# isort: split
from redoubt import Sandbox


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
    heading("The Python SDK")
    # Before anything large is loaded, which would slow the peers' forks and share their pages.
    row('`sb.run("true")`', "`subprocess.run`, unconfined", command(rounds), 2)
    row("One trivial cell", "ipykernel", trivial_cell(rounds), 1 / 6)
    row("New sandbox to first result", "starting ipykernel", first_cell(rounds), 1 / 8)
    row("PSS when idle, with the host side", "ipykernel", idle_memory(rounds), 0.5, "MB")
    row("`set` of a 200 MB DataFrame", "pickle to a file and back", large_frame(rounds), 2)


if __name__ == "__main__":
    main(report)
