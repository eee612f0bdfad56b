"""A restore brings back what pickle cannot, and names what a fork cannot."""

import pytest


def value(py, code):
    return py.run(code, check=True, timeout=60).value


def restore(sandbox, checkpoint):
    """Returns what was left behind, as one text."""
    (session,) = sandbox.restore(checkpoint).sessions
    assert (session.source, session.why) == ("live", "")
    return "\n".join(session.left_behind)


def test_what_cannot_be_pickled_comes_back_every_time(sandbox, py):
    py.run(
        """
        import asyncio, os, random, signal, sqlite3, sys, threading, warnings
        warnings.simplefilter("always")
        squares = (n * n for n in range(100)); next(squares)
        def counter():
            count = 0
            def step():
                nonlocal count
                count += 1
                return count
            return step
        step = counter(); step()
        db = sqlite3.connect(":memory:"); db.execute("create table t as select 1 as n")
        lock = threading.RLock(); lock.acquire()
        os.mkdir("sub"); os.chdir("sub")
        signal.setitimer(signal.ITIMER_REAL, 5000)
        queue = asyncio.Queue()
        async def double():
            return 2 * await queue.get()
        task = asyncio.ensure_future(double())
        await asyncio.to_thread(int)
        """,
        check=True,
    )
    checkpoint = sandbox.checkpoint()
    use = """
        db.execute("update t set n = n + 1"); lock.release(); queue.put_nowait(4)
        os.rename("../sub", "../moved")
        (next(squares), step(), db.execute("select n from t").fetchall(), random.random(),
         await task, await asyncio.to_thread(os.path.basename, os.getcwd()),
         signal.getitimer(signal.ITIMER_REAL)[0] > 4000,
         "python" in open("/proc/self/cmdline").read())
        """
    first = py.run(use, check=True, timeout=60)
    assert first.value.startswith("(1, 2, [(2,)], 0.")
    assert (first.value.endswith("8, 'moved', True, True)"), first.background) == (True, "")
    for _ in range(2):
        value(py, "import colorsys")
        assert restore(sandbox, checkpoint) == "thread 'asyncio_0'"
        assert value(py, use) == first.value
        assert value(py, "'colorsys' in sys.modules") == "False"


def test_a_resumed_interpreter_is_like_any_other(sandbox, py):
    value(py, "import os, subprocess, time; x = 1; copy = os.dup(1)")
    checkpoint = sandbox.checkpoint()
    assert py.run("os.wait()", timeout=60).error.type == "ChildProcessError"
    restore(sandbox, checkpoint)
    result = py.run("print('a'); os.write(copy, b'b'); os.system('echo c >&2'); os.wait()")
    assert (result.stdout, result.stderr) == ("a\nb", "c\n")
    assert (result.error.type, result.cell) == ("ChildProcessError", 2)
    result = py.run("subprocess.run(['sleep', '600'])", timeout=0.2)
    assert (result.timed_out, result.state_lost) == (True, False)
    assert "status 7" in py.run("os._exit(7)").error.message
    restore(sandbox, checkpoint)
    py.reset()
    restore(sandbox, checkpoint)
    result = py.run("x")
    assert (result.value, result.state_lost, sandbox.jobs()) == ("1", False, [])


def test_open_files_keep_their_offsets_and_buffers(sandbox, py, workspace):
    (workspace / "in").write_text("0123456789")
    (workspace / "mapped").write_text("mapped")
    py.run(
        """
        import mmap, os, tempfile
        reader = os.open("in", os.O_RDONLY); twin = os.dup(reader); os.read(reader, 2)
        out = open("out", "w"); out.write("flushed,"); out.flush(); out.write("buffered,")
        nameless = tempfile.TemporaryFile(buffering=0); nameless.write(b"temp")
        named = tempfile.NamedTemporaryFile()
        file = open("mapped", "r+b"); mapped = mmap.mmap(file.fileno(), 0)
        shared = mmap.mmap(-1, 4096); shared[:2] = b"ab"
        r, w = os.pipe()
        """,
        check=True,
    )
    checkpoint = sandbox.checkpoint()
    # The way for older kernels finds the same mappings.
    both = "[[vars(m) for m in way()] for way in (mappings.query, mappings.parse)]"
    py.run("from _redoubt import mappings")
    compared = py.run(f"new, old = {both}; new == old, len(old) >= 2")
    assert compared.value == "(True, True)" or compared.error.type == "OSError"
    use = """
        out.write("end"); out.close(); nameless.write(b"!"); nameless.seek(0); os.write(w, b"p")
        seen = os.read(reader, 2), os.read(twin, 2), nameless.read(), mapped[:], shared[:2]
        seen += (os.read(r, 9),)
        mapped[:1] = b"M"
        if not os.fork():
            shared[:2] = b"cd"; os._exit(0)
        os.wait()
        seen, shared[:2]
        """
    for again in range(3):
        assert value(py, use) == "((b'23', b'45', b'temp!', b'mapped', b'ab', b'p'), b'cd')"
        assert (workspace / "out").read_text() == "flushed,buffered,end"
        assert (workspace / "mapped").read_text() == "Mapped"
        value(py, "open('in', 'w').close()" if again else "named.close()")
        assert restore(sandbox, checkpoint).startswith("the open file /tmp/")
        assert (workspace / "mapped").read_text() == "mapped"
    assert "Bad file descriptor" in py.run("named.read()").error.message
    restore(sandbox, checkpoint)
    sandbox.close()
    assert (workspace / "out").read_text() == "flushed,"


def test_a_parked_process_holds_nothing_and_what_stays_behind_fails(sandbox, py):
    py.run(
        """
        import fcntl, multiprocessing, socket, subprocess, threading
        from concurrent.futures import ThreadPoolExecutor
        pool = multiprocessing.Pool(1)
        server = socket.create_server(("127.0.0.1", 0)); address = server.getsockname()
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, bufsize=0)
        whole = open("whole", "w"); fcntl.flock(whole, fcntl.LOCK_EX)
        part = open("part", "w"); fcntl.lockf(part, fcntl.LOCK_EX, 5, 2)
        started, never = threading.Event(), threading.Event()
        executor = ThreadPoolExecutor(1, "helper")
        future = executor.submit(lambda: (started.set(), never.wait())); started.wait()
        """,
        check=True,
    )
    checkpoint = sandbox.checkpoint()
    try_locks = """
        import fcntl
        def free(lock, name, *part):
            with open(name, "a") as file:
                try:
                    return lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB, *part) is None
                except OSError:
                    return False
        free(fcntl.flock, "whole"), free(fcntl.lockf, "part", 1, 6), free(fcntl.lockf, "part", 1, 7)
        """
    value(py, "server.close(); whole.close(); part.close(); child.stdin.close()")
    assert value(py, "again = socket.create_server(address); child.wait()") == "0"
    assert value(py, try_locks) == "(True, True, True)"

    left = restore(sandbox, checkpoint)
    assert set(left.split("\n")) == set(checkpoint.sessions[0].left_behind)
    for note in "thread 'helper_0'", "socket listening on 127.0.0.1:", "(cat)", "pipe to another":
        assert note in left
    assert value(sandbox.python("other"), try_locks) == "(False, False, True)"
    for code, error in {
        "server.accept()": "OSError",
        "child.stdin.write(b'x')": "OSError",
        "future.result()": "RuntimeError",
        "pool.map(abs, [1])": "ValueError",
    }.items():
        assert py.run(code, timeout=60).error.type == error
    assert value(py, "socket.create_server(address).close(); child.wait()") == "-9"
    assert value(py, "executor.submit(abs, -3).result()") == "3"


def test_a_database_in_a_file_works_or_is_named(sandbox, py):
    py.run(
        """
        import sqlite3
        plain, wal = (sqlite3.connect(n, isolation_level=None) for n in ("plain.db", "wal.db"))
        wal.execute("pragma journal_mode = wal")
        for db in plain, wal:
            db.execute("create table t as select 1 as n")
        """,
        check=True,
    )
    checkpoint = sandbox.checkpoint()
    bump = "{0}.execute('update t set n = n + 1'); {0}.execute('select n from t').fetchall()"
    assert [value(py, bump.format(db)) for db in ("plain", "wal")] == ["[(2,)]"] * 2
    (note,) = restore(sandbox, checkpoint).split("\n")
    assert "plain.db: connect again" in note
    assert value(py, bump.format("wal")) == "[(2,)]"
    assert "readonly" in py.run(bump.format("plain")).error.message
    value(py, "plain = sqlite3.connect('plain.db')")
    assert value(py, bump.format("plain")) == "[(2,)]"


@pytest.mark.once
def test_waiting_for_a_lost_thread_is_an_error(sandbox, py):
    value(py, "import threading; done = threading.Event(); threading.Timer(600, done.set).start()")
    restore(sandbox, sandbox.checkpoint())
    restore(sandbox, sandbox.checkpoint())
    result = py.run("done.wait()", timeout=60)
    assert ("did not come along" in result.error.message, result.state_lost) == (True, False)
