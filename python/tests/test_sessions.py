"""Sessions remember, survive bad code, stop when told to, and say truthfully what was lost."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import redoubt


def value(py, code):
    return py.run(code, check=True).value


def running(sandbox, pid):
    state = sandbox.run(f"cat /proc/{pid}/stat").stdout
    return bool(state) and ") Z " not in state


def test_a_session_remembers_and_others_do_not(sandbox):
    one, other = sandbox.python(), sandbox.python("other")
    assert [one.run(code).cell for code in ("x = 20", "x += 1")] == [1, 2]
    assert value(one, "x * 2") == "42"
    assert value(one, "_ + 1") == "43"
    assert other.run("x").error.type == "NameError"
    listed = sandbox.sessions()
    assert [(s.name, s.cells, s.busy) for s in listed] == [
        ("default", 4, False),
        ("other", 1, False),
    ]
    assert listed[0].version == sys.version.split()[0]


def test_reset_and_close_end_everything_and_flush_files(sandbox, py, workspace):
    start = "import subprocess; f = open('note', 'a'); f.write('kept ')\n"
    start += "subprocess.Popen(['sleep', '600']).pid"
    pid = value(py, start)
    py.reset()
    assert not running(sandbox, pid)
    assert [s.name for s in sandbox.sessions()] == ["default"]
    after = py.run("f")
    assert (after.error.type, after.cell, after.state_lost) == ("NameError", 1, False)
    value(py, start)
    py.close()
    assert sandbox.sessions() == []
    assert (workspace / "note").read_text() == "kept kept "
    py.close()
    assert value(py, "1") == "1"


def test_a_bad_name_is_refused(sandbox):
    with pytest.raises(redoubt.InvalidError, match="cannot name a session"):
        sandbox.python("a\nb").run("1")
    assert value(sandbox.python("größe / 2"), "1") == "1"


def test_sessions_run_side_by_side_and_calls_in_turn(sandbox, py):
    sandbox.run("mkfifo meet", check=True)
    with ThreadPoolExecutor(8) as pool:
        reader = pool.submit(value, sandbox.python("reader"), "open('meet').read()")
        value(py, "with open('meet', 'w') as f: f.write('hi')\nn = 0")
        assert reader.result() == "'hi'"
        results = list(pool.map(lambda i: py.run(f"n += 1; print({i}); n"), range(64)))
    assert [r.stdout for r in results] == [f"{i}\n" for i in range(64)]
    assert sorted(int(r.value) for r in results) == list(range(1, 65))


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "time.sleep(600)",
        "threading.Event().wait()",
        "os.read(os.pipe()[0], 1)",
        "await asyncio.sleep(600)",
        "await asyncio.sleep(0)\nwhile True: pass",
        "asyncio.run(asyncio.sleep(600))",
        "subprocess.run(['sleep', '600'])",
        "os.system('sleep 600'); time.sleep(600)",
        "os.system('trap \"\" INT; sleep 600'); time.sleep(600)",
        "os.kill(os.getpid(), 19); time.sleep(600)",
        "class Slow:\n  def __repr__(self): time.sleep(600)\nSlow()",
    ],
)
def test_a_timeout_interrupts_and_keeps_the_variables(py, code):
    value(py, "import asyncio, os, subprocess, threading, time; x = 1")
    result = py.run("print('so far')\n" + code, timeout=0.5)
    assert (result.timed_out, result.state_lost, result.stdout) == (True, False, "so far\n")
    assert result.error.type == "KeyboardInterrupt"
    assert "variables are kept" in result.error.message
    assert "<cell 2>" in result.error.traceback
    assert value(py, "await asyncio.sleep(0, x)") == "1"


def test_an_interrupted_await_does_not_wake_in_a_later_cell(py):
    value(py, "import asyncio; log = []")
    code = "try:\n  await asyncio.Event().wait()\nfinally:\n  log.append('unwound')"
    assert py.run(code, timeout=0.5).error.line == 2
    assert value(py, "await asyncio.sleep(0); log, len(asyncio.all_tasks())") == "(['unwound'], 1)"


@pytest.mark.parametrize(
    "code",
    [
        "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass",
        "import time\nwhile True:\n  try: time.sleep(600)\n  except BaseException: pass",
    ],
)
def test_a_cell_that_will_not_stop_is_killed_and_says_so(py, code):
    value(py, "x = 1")
    result = py.run("print('so far')\n" + code, timeout=0.5)
    assert (result.timed_out, result.state_lost, result.stdout) == (True, True, "so far\n")
    assert "variables are lost" in result.error.message
    after = py.run("x")
    assert (after.error.type, after.state_lost) == ("NameError", False)


def test_a_timeout_ends_the_cells_processes_and_spares_earlier_ones(sandbox, py):
    server = value(py, "import subprocess, time; subprocess.Popen(['sleep', '600']).pid")
    code = "subprocess.run('setsid sh -c \"trap : INT; sleep 600\" & echo $!', shell=True)"
    code += "; time.sleep(600)"
    stray = py.run(code, timeout=1).stdout.strip()
    assert stray.isdigit()
    assert not running(sandbox, stray)
    assert running(sandbox, server)


@pytest.mark.parametrize("how", ["interrupt", "reset", "close"])
def test_another_thread_stops_a_cell(sandbox, py, how):
    value(py, "x = 1")
    py.interrupt()  # with nothing running, it must not reach the next cell
    started = threading.Event()
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(py.run, "print()\nwhile True: pass", on_stdout=lambda _: started.set())
        assert started.wait(60)
        assert sandbox.sessions()[0].busy
        queued = py.run("x = 2", timeout=0.05)
        assert (queued.timed_out, queued.cell) == (True, 0)
        getattr(py, how)()
        assert (cell.result().interrupted, cell.result().timed_out) == (True, False)
    assert py.run("x").value == ("1" if how == "interrupt" else None)


def test_input_raises_at_once_and_exit_ends_only_the_cell(py):
    value(py, "x = 1")
    assert py.run("input('name? ')").error.type == "EOFError"
    for code in (
        "import sys; sys.exit(3)",
        "exit(3)",
        "import asyncio; await asyncio.sleep(0); exit(3)",
    ):
        result = py.run(code + "; x = 2")
        assert (result.error.type, result.error.message) == ("SystemExit", "3")
    assert py.run("input()").error.type == "EOFError"
    assert value(py, "x") == "1"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("os._exit(7)", "status 7"),
        ("if os.fork(): os.abort()\nimport time; time.sleep(600)", "SIGABRT"),
    ],
)
def test_a_crash_is_a_result(py, code, cause):
    result = py.run("import os; print('before')\n" + code)
    assert (result.state_lost, result.stdout) == (True, "before\n")
    assert cause in result.error.message
    assert value(py, "'os' in dir()") == "False"


def test_a_death_between_cells_is_reported_once(sandbox, py, eventually):
    pid = value(py, "import os; x = 1; os.getpid()")
    sandbox.run(f"kill -9 {pid}", check=True)
    eventually(lambda: sandbox.run(f"test -e /proc/{pid}").exit_code)
    with pytest.raises(redoubt.NotFoundError, match="died"):
        py.get("x")
    assert [py.run("1").state_lost for _ in range(2)] == [True, False]


def test_running_out_of_memory_is_reported_as_that(make_sandbox):
    py = make_sandbox(memory="150M").python()
    assert value(py, "len(b'x' * 20_000_000)") == "20000000"
    result = py.run(
        "import time\nx = [b'x' * 10_000_000 + bytes(1) for _ in range(60)]; time.sleep(30)"
    )
    assert (result.out_of_memory, result.state_lost) == (True, True)
    assert value(py, "1") == "1"


def test_await_and_asyncio_run_both_work(py):
    value(py, "import asyncio\nasync def twice(n):\n  await asyncio.sleep(0)\n  return 2 * n")
    assert value(py, "task = asyncio.ensure_future(twice(await twice(1)))") is None
    assert value(py, "asyncio.run(twice(3))") == "6"
    assert value(py, "await task") == "4"
    assert value(py, "twice(1).close() or twice(1)").startswith("<coroutine")


def test_multiprocessing_runs_a_function_from_a_cell(py):
    value(py, "def square(n):\n  print(end='.')\n  return n * n")
    result = py.run(
        "import multiprocessing as mp\nwith mp.Pool(2) as p: r = p.map(square, [1, 2, 3])\nr"
    )
    assert (result.value, result.stdout, result.stderr) == ("[1, 4, 9]", "...", "")
    code = "import concurrent.futures as cf\n"
    code += "with cf.ProcessPoolExecutor(2) as p: r = p.submit(square, 4)\nr.result()"
    assert value(py, code) == "16"


def test_a_fork_does_not_answer_for_the_cell(py):
    code = "import os, sys\npid = os.fork()\nif not pid: {}\npid and os.waitpid(pid, 0)[1] >> 8"
    for ending, status in ("pass", "0"), ("sys.exit(5)", "5"), ("1 / 0", "1"):
        assert value(py, code.format(ending)) == status
    assert value(py, "len(os.listdir('/proc/self/task'))") == "1"


def test_the_shell_and_the_session_share_an_interpreter(sandbox, py):
    code = (
        "import os, sys; print(sys.prefix, sys.version, os.getcwd(), os.getenv('PYTHONSAFEPATH'))"
    )
    assert py.run(code).stdout == sandbox.run(["python3", "-c", code]).stdout != ""


def test_a_new_module_imports_at_once(sandbox, py):
    value(py, "import os, sys; sys.path.append('/tmp/later'); before = os.stat('.')")
    assert py.run("import fresh").error.type == "ModuleNotFoundError"
    sandbox.run(
        "mkdir /tmp/later; echo n = 1 >/tmp/later/late.py; echo n = 2 >fresh.py", check=True
    )
    # As on a file system whose clock is too coarse to show the change.
    value(py, "os.utime('.', ns=(before.st_atime_ns, before.st_mtime_ns))")
    assert value(py, "import fresh, late; late.n, fresh.n") == "(1, 2)"


def test_files_named_like_standard_modules_break_nothing(py, workspace):
    names = "__future__ linecache json traceback ast re types enum pickle asyncio token typing mmap"
    for name in names.split():
        (workspace / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    before = sorted(workspace.iterdir())
    py.set(f=lambda: {1})
    assert value(py, "import asyncio; x = await asyncio.sleep(0, f()); x") == "{1}"
    assert py.get("x") == {1}
    assert "1 / 0" in py.run("1 / 0").error.traceback
    assert sorted(workspace.iterdir()) == before


@pytest.mark.parametrize(
    "code",
    [
        "import builtins; builtins.eval = builtins.compile = builtins.repr = None",
        "import sys; sys.stdout.close(); sys.stderr.close()",
        "import os; os.closerange(3, 100); os.chdir('/')",
        "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)",
        "import os, socket; socket.setdefaulttimeout(1); os.system('sleep 600 &')",
        "globals().clear()",
    ],
)
def test_a_careless_cell_leaves_the_session_working(py, code):
    value(py, code)
    result = py.run("print('a'); [1]")
    assert (result.stdout, result.value, result.state_lost) == ("a\n", "[1]", False)
    assert not py.run("while True: pass", timeout=0.2).state_lost


@pytest.mark.parametrize(
    "frames",
    [
        "b'junk' * 10",
        "frame(35, bytes(3 << 20))",
        "frame(39, b'{}') * 1000",
        'frame(37, b\'{"mime": "text/html"}\')',
        "frame(38, b'{\"rows\": [[{}]]}')",
    ],
)
def test_a_kernel_that_talks_nonsense_is_ended(sandbox, py, frames):
    value(sandbox.python("other"), "x = 1")
    result = py.run(f"from _redoubt.core import frame, send; send({frames})")
    assert result.state_lost
    assert "protocol" in result.error.message
    assert (value(py, "1"), value(sandbox.python("other"), "x")) == ("1", "1")


def test_a_cell_that_uses_up_descriptors_keeps_its_variables(py):
    value(py, "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300)); files = []")
    result = py.run("while True: files.append(open('/dev/null'))")
    assert (result.error.type, result.state_lost) == ("OSError", False)
    with pytest.raises(redoubt.InvalidError, match="left files open"):
        py.set(x=bytes(3 << 20))
    assert value(py, "n = len(files); files.clear(); n > 200") == "True"
    py.set(x=1)
    assert "1 / 0" in py.run("1 / 0").error.traceback


def test_a_session_is_confined(make_sandbox, workspace, home):
    (home / "secret").write_text("dummy")
    py = make_sandbox().python()
    assert value(py, "open('mine', 'w').write('ok')") == "2"
    assert py.run(f"open({str(home / 'secret')!r}).read()").error.type == "FileNotFoundError"


def test_an_interpreter_that_cannot_start_says_why(make_sandbox):
    sandbox = make_sandbox(env={"PYTHONHOME": "/nowhere"})
    with pytest.raises(redoubt.NotRunnableError, match="encodings"):
        sandbox.python().run("1")
    assert sandbox.sessions() == []


def own_memory():
    """The anonymous memory of Redoubt's processes below this one, the session's too, in MiB."""
    total, waiting = 0, [Path("/proc/self")]
    while waiting:
        for children in waiting.pop().glob("task/*/children"):
            for pid in children.read_text().split():
                waiting.append(Path("/proc", pid))
                status = (waiting[-1] / "status").read_text()
                total += (
                    int(status.partition("RssAnon:")[2].split()[0]) if "RssAnon" in status else 0
                )
    assert total
    return total / 1024


@pytest.mark.once
def test_ten_thousand_cells_leave_memory_flat(py):
    code = "def f(): return {0}  # " + "x" * 2000 + "\nprint(f()); f()"
    for i in range(10_000):
        if i == 3000:
            before = own_memory()
        result = py.run(code.format(i))
        assert (result.value, result.stdout) == (str(i), f"{i}\n")
    assert own_memory() - before < 8


@pytest.mark.parametrize("streamed", [False, True])
def test_endless_printing_leaves_memory_flat_and_can_be_stopped(
    py, workspace, eventually, streamed
):
    value(py, "import itertools; x = 1")
    before = own_memory()
    code = "for i in itertools.count():\n  print('é' * 50_000)\n"
    code += "  if i == 3000: open('far', 'w').close()"
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(py.run, code, on_stdout=len if streamed else None)
        eventually((workspace / "far").exists)
        during = own_memory()
        py.interrupt()
    result = cell.result()
    assert (result.interrupted, result.truncated, result.state_lost) == (True, True, False)
    assert result.stdout_size > 300e6 > 2e6 > len(result.stdout_bytes)
    assert during - before < 40
    assert value(py, "x") == "1"
