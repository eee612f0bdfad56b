"""Cells as transactions."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import redoubt

DAMAGE = "x.append(2); new = 1; os.remove('kept'); open('made', 'w').close()\n"


def prepare(sandbox):
    py = sandbox.python()
    py.run("import os, time; x = [1]; open('kept', 'w').write('data')", check=True)
    return py


def assert_untouched(sandbox):
    cell = sandbox.python().run("x, 'new' in dir(), os.listdir(), open('kept').read()")
    assert (cell.value, cell.state_lost) == ("([1], False, ['kept'], 'data')", False)


def meet(me, other):
    """Code that says it has come this far, and waits for the other to."""
    return f"""
import os, time
open("/tmp/{me}", "w").close()
while not os.path.exists("/tmp/{other}"): time.sleep(0.01)
"""


def test_every_way_to_fail_is_taken_back(sandbox, eventually):
    py = prepare(sandbox)
    sandbox.python("other").run("import os; pid = os.getpid()")
    for ending, options, error in [
        ("1 / 0", {}, "ZeroDivisionError"),
        ("time.sleep(600)", {"timeout": 0.5}, "KeyboardInterrupt"),
        ("import ctypes; ctypes.string_at(0)", {}, "SessionLost"),
    ]:
        cell = py.run(DAMAGE + ending, atomic=True, **options)
        assert (cell.error.type, cell.rolled_back, cell.state_lost) == (error, True, False)
        assert "variables are" not in cell.error.message
        assert_untouched(sandbox)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(py.run, DAMAGE + meet("cell", "never"), atomic=True)
        eventually(lambda: sandbox.files.exists("/tmp/cell"))
        py.interrupt()
        assert (running.result().interrupted, running.result().rolled_back) == (True, True)
    assert_untouched(sandbox)

    with pytest.raises(ZeroDivisionError):
        code = DAMAGE + "print(flush=True); time.sleep(600)"
        py.run(code, atomic=True, on_stdout=lambda _: 1 / 0)
    assert_untouched(sandbox)

    with pytest.raises(redoubt.CellFailedError, match="it was rolled back"):
        py.run(DAMAGE + "1 / 0", atomic=True, check=True)
    assert sandbox.python("other").run("pid == os.getpid()").value == "True"

    cell = py.run(DAMAGE, atomic=True)
    assert (cell.ok, cell.rolled_back, cell.not_rolled_back) == (True, False, "")
    assert (py.get("x"), sandbox.files.exists("kept")) == ([1, 2], False)


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:no cgroup")
def test_running_out_of_memory_is_taken_back(make_sandbox):
    sandbox = make_sandbox(memory="200M")
    code = DAMAGE + "while True: x.append(b'x' * (8 << 20))"
    cell = prepare(sandbox).run(code, atomic=True)
    assert cell.out_of_memory or cell.error.type == "MemoryError"
    assert cell.rolled_back
    assert_untouched(sandbox)


def test_a_first_cell_and_one_after_a_crash(sandbox):
    py = sandbox.python()
    assert py.run("x = 1; 1 / 0", atomic=True).rolled_back
    assert py.variables() == []
    assert py.run("import os; os.abort()").state_lost
    assert py.run("x = 1; 1 / 0", atomic=True).rolled_back
    assert py.variables() == []


def test_what_others_may_have_written_is_not_taken_back(sandbox, make_sandbox, eventually):
    py = prepare(sandbox)

    def refused(cell, culprit):
        assert not cell.rolled_back
        assert culprit in cell.not_rolled_back
        assert sandbox.files.exists("made")
        sandbox.files.remove("made")

    fails = "open('made', 'w').close()\n{}\n1 / 0"
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(py.run, fails.format(meet("cell", "go")), atomic=True)
        eventually(lambda: sandbox.files.exists("/tmp/cell"))
        sandbox.run("echo theirs > theirs; touch /tmp/go", check=True)
        refused(running.result(), "shell.exec")
    assert sandbox.files.read("theirs") == "theirs\n"

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(py.run, "x.append(2)" + meet("a", "b") + "1 / 0", atomic=True)
        eventually(lambda: sandbox.files.exists("/tmp/a"))
        sandbox.run("touch -d 2001-02-03 theirs; touch /tmp/b", check=True)
        assert running.result().rolled_back
    assert sandbox.files.stat("theirs").modified.year == 2001

    job = sandbox.start("sleep 600")
    refused(py.run(fails.format(""), atomic=True), f"job {job.id}")
    assert py.run("x.append(2); 1 / 0", atomic=True).rolled_back, "no file changed"
    job.kill()
    job.wait()

    other = sandbox.python("other")
    for lingers in ("Thread(target=Event().wait).start()", "child = Popen(['sleep', '600'])"):
        other.run("from threading import *; from subprocess import *; " + lingers, check=True)
        refused(py.run(fails.format(""), atomic=True), '"other"')
        other.reset()

    with make_sandbox():
        refused(py.run(fails.format(""), atomic=True), "another sandbox")

    assert py.run(fails.format(""), atomic=True).rolled_back
    assert (py.get("x"), sandbox.files.exists("made")) == ([1], False)


def test_a_job_that_ends_as_the_cell_begins_keeps_its_work(sandbox, workspace, eventually):
    py = prepare(sandbox)
    # It writes and exits as soon as the pause for the cell's checkpoint is over.
    job = sandbox.start("trap 'echo done > result; exit' CONT; : > ready; while :; do :; done")
    eventually((workspace / "ready").exists)
    cell = py.run("while not os.path.exists('result'): time.sleep(0.01)\n1 / 0", atomic=True)
    assert f"job {job.id}" in cell.not_rolled_back
    assert (workspace / "result").exists()


def test_atomic_cells_side_by_side(sandbox, eventually):
    one, two = sandbox.python("one"), sandbox.python("two")
    one.run("x = 0")
    two.run("x = 0")
    with ThreadPoolExecutor(8) as pool:
        failing = pool.submit(one.run, "x = 1" + meet("a", "b") + "1 / 0", atomic=True)
        assert two.run("x = 2" + meet("b", "a"), atomic=True).ok
        assert failing.result().rolled_back
        assert (one.get("x"), two.get("x")) == (0, 2)

        def add(n):
            return one.run(f"x += 1; 1 / {n % 3}", atomic=n % 3 != 1)

        cells = list(pool.map(add, range(24)))
        assert [cell.rolled_back for cell in cells] == [n % 3 == 0 for n in range(24)]
        assert one.get("x") == 16

        running = pool.submit(one.run, meet("c", "never"), atomic=True)
        eventually(lambda: sandbox.files.exists("/tmp/c"))
        late = one.run("x = -1", timeout=0.05)
        assert (late.timed_out, late.cell) == (True, 0)
        one.reset()
        assert "python.reset" in running.result().not_rolled_back
        assert one.variables() == []


@pytest.mark.once
def test_many_atomic_cells_push_no_checkpoint_out(sandbox):
    py = prepare(sandbox)
    saved = sandbox.checkpoint()
    for n in range(100):
        assert py.run(f"x.append(2); 1 / {n % 10}", atomic=True).rolled_back == (n % 10 == 0)
    assert sandbox.restore(saved).sessions[0].source == "live"
    assert_untouched(sandbox)
