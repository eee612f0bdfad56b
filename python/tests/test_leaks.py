"""Going back and forking, many times over, leave nothing behind."""

import contextlib
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from host import children, descendants

pytestmark = pytest.mark.once

# Parked processes are meant to pile up to a quarter of this, which the first rounds reach.
PIDS, FIRST_ROUNDS = 48, 20
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
# By how much each may grow. Go's heaps come and go by a few MiB.
SLACK = {"bridge KiB": 5 << 10, "guest KiB": 4 << 10, "interpreter KiB": 512}


def count_descriptors(folder):
    try:
        return len(os.listdir(folder))
    except PermissionError:  # the folder of a guest is closed, but its size is their number
        size = folder.stat().st_size
    if KERNEL < (6, 2):
        pytest.skip("to count the descriptors of a guest takes root, or Linux 6.2")
    return size


def usage(home):
    """Counts what all of this process's descendants hold, zombies and parked ones too."""
    used = Counter()
    [bridge] = children(os.getpid())
    for pid in bridge, *descendants(bridge):
        process = Path(f"/proc/{pid}")
        status = dict(re.findall(r"(\w+):\s+(\S+)", (process / "status").read_text()))
        used["processes"] += 1
        if "RssAnon" not in status:  # a zombie, or about to be
            continue
        if status["Name"] == "redoubt-parked":
            role = "parked"
        elif status["Name"].startswith("python"):
            role = "interpreter"
        else:
            role = "bridge" if pid == bridge else "guest"
        used[f"{role} descriptors"] += count_descriptors(process / "fd")
        if role != "parked":  # which are copies of the interpreter
            used[f"{role} KiB"] += int(status["RssAnon"]) + int(status["VmSwap"])
            # A thread can have mounts of its own.
            tables = {table.read_text() for table in process.glob("task/*/mountinfo")}
            used["mounts"] += sum(table.count("\n") for table in tables)
    state = home / ".local/state/redoubt"
    for folder, folders, files in os.walk(state):
        if Path(folder) == state:
            folders.remove("store")  # checkpoints are meant to stay
        used["state files"] += len(folders) + len(files)
    return used


class Watch:
    """Notes what is in use, to say later what has grown."""

    def __init__(self, home, eventually, slack=SLACK):
        self.home, self.eventually, self.slack = home, eventually, slack
        self.before = self.measure()

    def measure(self):
        def steady():
            with contextlib.suppress(OSError):  # a process ended while it was looked at
                return (used := usage(self.home)) == usage(self.home) and used

        return self.eventually(steady)

    def grown(self):
        more = self.measure() - self.before
        return {what: count for what, count in more.items() if count > self.slack.get(what, 0)}

    def assert_nothing_grew(self):
        with contextlib.suppress(AssertionError):  # no call waits for old processes to end
            self.eventually(lambda: not self.grown())
            return
        assert self.grown() == {}


@pytest.fixture
def sandbox(make_sandbox):
    return make_sandbox(pids=PIDS)


@pytest.fixture
def py(sandbox):
    session = sandbox.python()
    session.run("items = [0]; log = open('log', 'w')", check=True)
    return session


@pytest.mark.timeout(900)
def test_a_thousand_restores_leak_nothing(sandbox, py, home, eventually):
    def rounds(count):
        for n in range(count):
            sandbox.files.write("edited", str(n))
            saved = sandbox.checkpoint()
            cell = py.run("items.append(1); print(1, file=log, flush=True); items, log.tell()")
            assert cell.value == "([0, 1], 2)"
            assert sandbox.restore(saved).warnings == []

    rounds(FIRST_ROUNDS)
    # The caches of the store and the database have bounds, but are still filling.
    watch = Watch(home, eventually, {**SLACK, "bridge KiB": 10 << 10})
    rounds(1000)
    watch.assert_nothing_grew()


def test_a_hundred_forks_leak_nothing(sandbox, py, home, eventually):
    def rounds(count):
        for n in range(count):
            sandbox.files.write("edited", str(n))
            with sandbox.fork(copy=n % 10 == 0) as fork:
                cell = fork.python().run("items.append(1); print(1, file=log, flush=True); items")
                assert cell.value == "[0, 1]"

    rounds(FIRST_ROUNDS)
    watch = Watch(home, eventually)
    rounds(100)
    watch.assert_nothing_grew()


def test_a_leak_would_be_seen(sandbox, py, home, eventually):
    watch = Watch(home, eventually)
    py.run("kept = open('log'), b'x' * (1 << 20)", check=True)
    assert set(watch.grown()) == {"interpreter descriptors", "interpreter KiB"}
    with sandbox.fork(), sandbox.fork(), sandbox.fork(), sandbox.fork():
        held = {f"{role} descriptors" for role in ("bridge", "guest", "parked")}
        assert set(watch.grown()) >= {"processes", "mounts", "state files", "guest KiB", *held}
