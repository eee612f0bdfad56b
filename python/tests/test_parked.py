"""Parked processes are bounded, stay out of the way, and leave nothing."""

import pytest

LIST = 'for p in /proc/[0-9]*; do echo "${p#/proc/} $(cat $p/comm)"; done'


def parked(sandbox):
    return sandbox.run(LIST).stdout.count("redoubt-parked")


def test_they_survive_the_killing_of_every_python(sandbox):
    py = sandbox.python()
    py.run("x = 1")
    checkpoint = sandbox.checkpoint()
    py.run("x = 2")
    # As pkill -9 and pkill -9 -f do it, inside the sandbox.
    sandbox.run(
        'cd /proc; for p in [0-9]*; do grep -qs "p[y]thon" $p/comm $p/cmdline && kill -9 $p; done'
    )
    sandbox.run("trap '' TERM; kill -TERM -1; kill -CONT -1")
    assert py.run("x").state_lost
    assert sandbox.restore(checkpoint).sessions[0].source == "live"
    assert py.run("x").value == "1"


def test_one_that_was_killed_is_missed_and_says_so(sandbox, kill_parked):
    py = sandbox.python()
    py.run("x = 1")
    checkpoint = sandbox.checkpoint()
    py.run("x = 2")
    kill_parked(sandbox)
    (session,) = sandbox.restore(checkpoint).sessions
    assert (session.source, "killed" in session.why, py.run("x").value) == ("none", True, "2")


@pytest.mark.once
def test_the_one_used_longest_ago_is_evicted(sandbox, eventually):
    py = sandbox.python()
    checkpoints = []
    for n in range(66):
        py.run(f"x = {n}")
        checkpoints.append(sandbox.checkpoint())
    eventually(lambda: parked(sandbox) == 64)
    (session,) = sandbox.restore(checkpoints[1]).sessions
    assert (session.source, "evicted" in session.why, py.run("x").value) == ("none", True, "65")
    sandbox.restore(checkpoints[5])
    assert py.run("x").value == "5"


def test_they_leave_room_under_a_limit_on_processes(make_sandbox, eventually):
    sandbox = make_sandbox(pids=24)
    sandbox.python().run("1")
    for _ in range(9):
        sandbox.checkpoint()
    eventually(lambda: parked(sandbox) == 6)


def test_they_go_before_the_session_when_memory_is_short(make_sandbox):
    sandbox = make_sandbox(memory="150M")
    py = sandbox.python()
    checkpoints = []
    for n in range(6):
        py.run(f"x = None; x = bytes([{n}]) * 40_000_000; import time; time.sleep(0.1)", check=True)
        checkpoints.append(sandbox.checkpoint())
    assert py.run("x[0]", check=True).value == "5"
    sources = [sandbox.restore(one).sessions[0].source for one in checkpoints]
    assert "none" in sources


@pytest.mark.once
def test_rounds_leak_nothing(sandbox, eventually):
    py = sandbox.python()
    py.run("import os, tempfile; file = tempfile.TemporaryFile(); x = 0")

    def rounds(count):
        for _ in range(count):
            py.run("x += 1; 1 / 0", atomic=True)
        return py.run(
            "x, os.listdir('/proc/self/fd'), len(open('/proc/self/maps').readlines()) // 20"
        ).value

    assert rounds(2) == rounds(12)
    # The guest, the session, and the shell that lists them.
    eventually(lambda: len(sandbox.run(LIST).stdout.splitlines()) <= 3)
