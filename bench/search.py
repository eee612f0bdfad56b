"""Measures code.search beside ripgrep, on a tree of 50,000 files."""

from __future__ import annotations

import subprocess
from pathlib import Path

from measuring import REPOSITORY, expect, heading, main, race, row, timed

import redoubt

FILES = 50_000
# More than any query finds, so that both sides read every file.
ALL = 10_000
# A project's usual length of rules, which each file is tried against.
IGNORED = "".join(f"*.x{n}\ncache{n}/\n/out{n}\ntmp{n}*\n" for n in range(30))

# The work, the query, and whether it is a regular expression and tells case apart.
QUERIES = [
    ("Search for a literal", "> 999 && ", False, True),
    ("Search for a literal, in any case", "LEN(BA", False, False),
    ("Search for a regular expression", r"func \(\w+ \*ka\w+\) lo\w+\(", True, True),
    ("Search for one of several words, in any case", r"todo|fixme|\b999\b", True, False),
    ("Search for a pattern with no literal", r"[b-d]\w{5}[ _][k-m]\w{5}\W+[89]{2}", True, True),
]


def compare(
    sb: redoubt.Sandbox, query: str, regex: bool, exact: bool, rounds: int
) -> tuple[float, float]:
    flags = ["--case-sensitive" if exact else "--ignore-case", *["--fixed-strings"] * (not regex)]
    command = ["rg", "--no-config", "--no-require-git", "--hidden", "-n", *flags, "-e", query, "."]

    def ours() -> int:
        return len(sb.search(query, regex=regex, case_sensitive=exact, max_results=ALL).matches)

    def peer() -> int:
        return subprocess.check_output(command, cwd=sb.workspace).count(b"\n")

    lines = peer()
    expect(0 < lines < ALL, True)
    return race(timed(ours, lines), timed(peer, lines), rounds)


def report(rounds: int) -> None:
    heading(f"Searching {FILES:,} files")
    tree = Path("tree").resolve()
    plant = [f"{REPOSITORY}/bin/redoubt-bench", "-plant", f"{tree}", "-files", f"{FILES}"]
    subprocess.run(plant, check=True)
    (tree / ".gitignore").write_text(IGNORED)
    ripgrep = subprocess.check_output(["rg", "--version"], text=True).splitlines()[0]
    with redoubt.Sandbox(tree) as sb:
        for work, query, regex, exact in QUERIES:
            row(work, f"{ripgrep}, unconfined", compare(sb, query, regex, exact, rounds), 3)


if __name__ == "__main__":
    main(report)
