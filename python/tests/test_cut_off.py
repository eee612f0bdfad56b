"""What a named sandbox keeps when its gateway or its guest is killed half way through."""

import contextlib
import contextvars
import json
import os
import re
import signal
import sqlite3
import threading
import time
import warnings
from pathlib import Path

import pytest

import redoubt

quiet = pytest.mark.filterwarnings("ignore::redoubt.SandboxWarning")

# Saving or loading it says so, and then waits for as long as there is a file called hold.
SLOW = """
import os, time
def wait(n):
    open(FOLDER + '/waiting', 'w').close()
    while os.path.exists(FOLDER + '/hold'): time.sleep(0.01)
    return n
class Slow:
    def __reduce__(self): return (wait, (wait(7),))
slow = Slow()
"""


def kill_guest(sandbox):
    """Kills its first process, whose id only the log tells an ordinary user."""
    newest = "SELECT data FROM events WHERE sandbox = ? AND type = 'sandbox.opened' ORDER BY -id"
    with contextlib.closing(sqlite3.connect(Path.home() / ".local/state/redoubt/redoubt.db")) as db:
        pid = json.loads(db.execute(newest, [sandbox.id]).fetchone()[0])["guest_pid"]
    assert Path(f"/proc/{pid}/cmdline").read_text() == "redoubt-guest\0"
    os.kill(pid, signal.SIGKILL)


def cut_off(gateway, work, when):
    """Kills the gateway once `when` returns, while `work` is in progress."""

    def run():
        with contextlib.suppress(redoubt.RedoubtError):
            work()

    working = threading.Thread(target=run)
    working.start()
    when()
    gateway.end(signal.SIGKILL)
    working.join()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_an_attempt_does_not_go_on_without_its_way_back(make_gateway, workspace, how, cli):
    gateway = make_gateway("--grace", "1ms")
    sb = gateway.connect().create(workspace, name="dev")

    def work():
        with sb.attempt("false"):
            sb.run("touch first")
            gateway.end(how)
            gateway.start()
            sb.run("touch second")

    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        with pytest.raises(redoubt.ConflictError, match="no longer open"):
            work()
        sb.run("true")
    assert not (workspace / "second").exists()
    assert (workspace / "first").exists() == (how == signal.SIGKILL)
    if how == signal.SIGKILL:
        events = map(json.loads, cli("log", "--json").stdout.splitlines())
        [before] = [e["data"]["checkpoint_id"] for e in events if e["type"] == "check.escalated"]
        assert any(before in str(warning.message) for warning in heard)
        sb.restore(before)
        assert not (workspace / "first").exists()


@quiet
def test_a_thread_that_outlives_its_attempt_goes_on(gateway):
    sb = gateway.connect().create(name="dev")
    with sb.attempt():
        inside = contextvars.copy_context()
    gateway.end()
    gateway.start()
    assert inside.run(sb.run, "true").ok


def test_a_stop_that_was_cut_off_leaves_no_old_variables(gateway, workspace, eventually):
    sb = gateway.connect().create(workspace, name="dev")
    sb.python().run(f"FOLDER = {str(workspace)!r}\n{SLOW}n = 1")
    (workspace / "hold").touch()
    cut_off(gateway, sb.stop, lambda: eventually((workspace / "waiting").exists))
    (workspace / "hold").unlink()
    gateway.start()
    assert sb.python().run("n").value == "1"
    assert [cp.label for cp in sb.checkpoints()] == []


@quiet
def test_a_start_that_was_cut_off_can_be_made_again(gateway, workspace, eventually):
    sb = gateway.connect().create(workspace, name="dev")
    sb.python().run(f"FOLDER = {str(workspace)!r}\n{SLOW}")
    sb.stop()
    (workspace / "waiting").unlink()
    (workspace / "hold").touch()
    cut_off(gateway, sb.resume, lambda: eventually((workspace / "waiting").exists))
    (workspace / "hold").unlink()
    gateway.start()
    sb.resume()
    assert sb.python().run("slow").value == "7"


def test_variables_that_do_not_load_can_still_be_had(gateway, workspace):
    (workspace / "shapes.py").write_text("class Square: side = 4")
    sb = gateway.connect().create(workspace, name="dev")
    sb.python().run("from shapes import Square; square = Square(); del Square")
    sb.stop()
    (workspace / "shapes.py").unlink()
    with pytest.warns(redoubt.SandboxWarning):
        [saved] = re.findall(r"checkpoint (\w+) still has", " ".join(sb.resume().warnings))
    sb.restore(saved)
    assert sb.python().run("square.side").value == "4"


def test_an_old_cloudpickle_in_the_sandbox_costs_no_variables(gateway, workspace, cli):
    (workspace / "cloudpickle").mkdir()
    (workspace / "cloudpickle/__init__.py").touch()
    (workspace / "cloudpickle/cloudpickle.py").write_text("from .compat import pickle")
    sb = gateway.connect().create(workspace, name="dev")
    sb.python().run("n = 41")
    cli("sandbox", "stop", "dev")
    assert not sb.resume().warnings
    assert sb.python().run("n + 1").value == "42"


@quiet
def test_a_fork_outlasts_its_guests(gateway, workspace, eventually, cli):
    client = gateway.connect()
    client.create(workspace, name="dev")
    cli("sandbox", "fork", "dev", "--name", "try")
    fork = client.get("try")
    fork.run("echo work > file")
    log = f"/api/v1/events?sandbox_id={fork.id}"
    eventually(lambda: "after its last call" in json.dumps(gateway.request("GET", log)))
    kill_guest(fork)
    eventually(lambda: fork.info().status == "error")
    cli("gc", "--all", "--keep", "0")
    fork.resume()
    assert fork.files.read("file") == "work\n"

    gateway.end(signal.SIGKILL)  # and then the guest, as when power fails
    kill_guest(fork)
    gateway.start()
    eventually(lambda: fork.info().status == "error")
    fork.resume()
    assert fork.run("rm file", verify="false").verification.rolled_back
    assert fork.files.read("file") == "work\n"


@quiet
def test_a_merge_that_was_cut_off_is_finished(gateway, workspace, cli):
    client = gateway.connect()
    sb = client.create(workspace, name="dev")
    cli("sandbox", "fork", "dev", "--name", "try")
    fork = client.get("try")
    fork.run("for i in $(seq 2000); do echo $i > $i; done")

    def begun():
        deadline = time.monotonic() + 60
        while not os.listdir(workspace):
            assert time.monotonic() < deadline

    cut_off(gateway, lambda: sb.merge(fork), begun)
    gateway.start()
    assert sb.run("cat * | wc -l; ls -A | wc -l").stdout == "2000\n2000\n"
    assert sb.merge(fork).files == []


def test_a_purge_by_any_client_erases_the_prompts_history(gateway, home, cli):
    sb = gateway.connect().create(name="dev")
    history = home / ".local/state/redoubt/prompts" / sb.id / "history"
    history.parent.mkdir(parents=True)
    history.write_text("password = 'dummy'")
    sb.destroy()
    assert history.exists()
    cli("sandbox", "destroy", "--purge", "dev")
    assert not history.parent.exists()
