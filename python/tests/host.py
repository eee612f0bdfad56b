"""What many tests need: the program, a look at processes, and waiting."""

import time
from pathlib import Path

from redoubt import _program

PROGRAM = _program.find()
PATIENCE = 120


def until(condition):
    """Waits until a function returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listed in lists for child in listed.read_text().split()]


def descendants(pid):
    return [one for child in children(pid) for one in (child, *descendants(child))]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def sleepers(sandbox):
    """Returns the arguments of the sleep commands that are alive in the sandbox."""
    listed = sandbox.run("cat /proc/[0-9]*/cmdline 2>/dev/null").stdout.split("\0")
    return sorted(after for word, after in zip(listed, listed[1:]) if word == "sleep")
