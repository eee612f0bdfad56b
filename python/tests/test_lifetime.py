"""Who owns a sandbox, and when it ends: threads, forks, Ctrl-C and kill -9."""

import gc
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import redoubt


def descendants(pid):
    """Returns the living processes below one, by /proc."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        if (fields := status(stat.parent.name)) and int(fields[1]) == pid:
            found += [int(stat.parent.name), *descendants(int(stat.parent.name))]
    return found


def status(pid):
    """Returns a process's state and parent, or None if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] in "ZX" else fields[:2]


def test_a_sandbox_outlives_the_thread_that_made_it(make_sandbox, eventually):
    made = []
    thread = threading.Thread(target=lambda: made.append(make_sandbox().start("cat", stdin=True)))
    thread.start()
    thread.join()
    eventually(lambda: not os.path.exists(f"/proc/self/task/{thread.native_id}"))
    made[0].write("alive", close=True)
    assert made[0].wait().stdout == "alive"


def test_threads_run_side_by_side_and_get_their_own_answers(sandbox):
    count = 20

    def meet(i):
        barrier = f"touch at-{i}; until [ $(ls | wc -l) = {count} ]; do sleep 0.1; done; cat"
        return sandbox.run(barrier, stdin=str(i) * 50_000).stdout

    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(meet, range(count))) == [str(i) * 50_000 for i in range(count)]


def test_threads_share_a_session(sandbox):
    py = sandbox.python()
    py.run("n = 0")
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda _: int(py.run("n += 1; n").value), range(100)))
    assert sorted(values) == list(range(1, 101))


@pytest.mark.embedded
def test_closing_ends_calls_and_leaves_no_process_or_descriptor(workspace, eventually):
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    sandbox = redoubt.Sandbox(workspace)
    with ThreadPoolExecutor(1) as pool:
        with sandbox:
            running = pool.submit(sandbox.run, "touch started; sleep 1000")
            eventually((workspace / "started").exists)
            processes = descendants(os.getpid())
        assert isinstance(running.exception(), redoubt.ClosedError)
    assert sandbox.closed
    sandbox.close()
    with pytest.raises(redoubt.ClosedError, match="is closed"):
        sandbox.run("true")
    eventually(lambda: not any(map(status, processes)))
    assert len(os.listdir("/proc/self/fd")) == descriptors


@pytest.mark.embedded
def test_a_sandbox_lasts_just_as_long_as_something_refers_to_it(workspace):
    others = set(descendants(os.getpid()))
    py = redoubt.Sandbox(workspace).python()
    gc.collect()
    assert py.run("1 + 1").value == "2"
    assert set(descendants(os.getpid())) - others
    del py
    gc.collect()
    assert not set(descendants(os.getpid())) - others


@pytest.mark.embedded
def test_a_dead_bridge_is_an_error_and_not_a_hang(sandbox):
    bridge = sandbox._link.require_started()._process.pid
    with pytest.raises(redoubt.ClosedError, match="unexpectedly"):
        sandbox.run("echo; sleep 1000", on_stdout=lambda _: os.kill(bridge, signal.SIGKILL))
    with pytest.raises(redoubt.ClosedError):
        sandbox.run("true")


def test_the_default_socket_timeout_does_not_apply(make_sandbox):
    socket.setdefaulttimeout(0.01)
    try:
        assert make_sandbox().run("sleep 0.1; cat", stdin=bytes(1 << 20)).stdout_size == 1 << 20
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"])
def test_a_sandbox_dies_with_its_owner_though_a_forked_child_lives(start_script, eventually, fork):
    owner = start_script(f"""
import ctypes, os, redoubt
sb = redoubt.Sandbox(".")
sb.run("setsid sleep 1000 &")
if (child := {fork}()) == 0:
    os.read(0, 1)
    os._exit(0)
print(child, flush=True)
sb.run("sleep 1000")
""")
    child = int(owner.stdout.readline())
    processes = set(descendants(owner.pid)) - {child}
    assert len(processes) >= 3
    owner.kill()
    eventually(lambda: not any(map(status, processes)))
    assert status(child)


def test_a_forked_child_can_neither_use_nor_close_its_parents_sandbox(start_script):
    owner = start_script("""
import os, sys, redoubt
with redoubt.Sandbox(".") as sb:
    sb.run("true")
    if os.fork() == 0:
        try:
            sb.run("true")
        except redoubt.ClosedError as error:
            print("forked from" in error.message, redoubt.Sandbox().run("printf own").stdout)
        sys.exit()
    os.wait()
    print(sb.run("printf parent").stdout)
""")
    assert owner.stdout.read() == "True own\nparent\n"


@pytest.mark.parametrize(
    "call",
    [
        'sb.run("echo started; sleep 1000", on_stdout=show)',
        "py.run(\"print('started', flush=True); time.sleep(1000)\", on_stdout=show)",
    ],
)
def test_ctrl_c_interrupts_the_call_and_spares_the_rest(start_script, call):
    owner = start_script(f"""
import signal, redoubt
signal.signal(signal.SIGINT, signal.default_int_handler)
show = lambda text: print(text, end="", flush=True)
sb = redoubt.Sandbox(".")
py, job, saved = sb.python(), sb.start("sleep 999"), sb.checkpoint()
py.run("import time; kept = 42")
sb.files.write("f", "")
try:
    {call}
except KeyboardInterrupt:
    sb.restore(saved, paths="f")  # refused if the call were still running
    left = sb.run("cat /proc/[0-9]*/cmdline").stdout.split("\\0")
    print(py.run("kept").value, "1000" in left, "999" in left)
""")
    assert owner.stdout.readline() == "started\n"
    os.killpg(owner.pid, signal.SIGINT)  # as a terminal does
    assert owner.stdout.read() == "42 False True\n"


def test_an_exception_in_a_callback_interrupts_the_call(sandbox):
    saved = sandbox.checkpoint()
    with pytest.raises(ZeroDivisionError):
        sandbox.run("yes", on_stdout=lambda _: 1 / 0)
    sandbox.restore(saved)
    assert sandbox.run("echo next").stdout == "next\n"


def test_a_call_that_takes_none_of_its_input_can_be_interrupted(sandbox):
    saved = sandbox.checkpoint()
    with pytest.raises(ZeroDivisionError):
        sandbox.run("sleep 0.5; echo; sleep 1000", stdin=bytes(50 << 20), on_stdout=lambda _: 1 / 0)
    sandbox.restore(saved)  # refused if the call were still running


def test_an_interrupted_write_leaves_the_old_file(sandbox, workspace):
    class Interrupted:
        pieces = iter([b"half"])

        def read(self, _):
            for piece in self.pieces:
                return piece
            raise KeyboardInterrupt

    sandbox.files.write("a", "old")
    with pytest.raises(KeyboardInterrupt):
        sandbox.files.write("a", Interrupted())
    assert [(p.name, p.read_text()) for p in workspace.iterdir()] == [("a", "old")]
