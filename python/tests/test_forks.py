"""Forks, their files and their sessions."""

import asyncio
import gc
import os
import signal
import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import redoubt

UNPICKLABLE = """
import random, sqlite3
counter = (n for n in range(100)); next(counter)
db = sqlite3.connect(":memory:"); db.execute("create table t as select 7 as n")
random.seed(1)
"""
OPEN_FILES = """
import mmap, os
os.chdir("sub")
log = open("log", "w"); log.write("both "); log.flush()
source = open("source", "rb", buffering=0); source.read(2)
file = open("mapped", "r+b"); mapped = mmap.mmap(file.fileno(), 0)
viewed = mmap.mmap(os.open("viewed", os.O_RDONLY), 0, prot=mmap.PROT_READ)
anonymous = mmap.mmap(-1, 6); anonymous[:] = b"before"
with open("/tmp/t", "w") as t: t.write("before")
temporary = mmap.mmap(os.open("/tmp/t", os.O_RDONLY), 0, prot=mmap.PROT_READ)
"""


def sources(fork):
    return {session.name: session.source for session in fork.origin.sessions}


def marked(mark):
    """The host's processes that have this in their environment."""
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        try:
            if mark.encode() in environ.read_bytes():
                found.append(int(environ.parent.name))
        except OSError:
            pass
    return found


def state(home, *parts):
    return list(home.joinpath(".local/state/redoubt", *parts).glob("*"))


def test_a_fork_has_live_copies_and_neither_side_reaches_the_other(sandbox, workspace):
    (workspace / "shared").write_text("both")
    py = sandbox.python()
    py.run(UNPICKLABLE, check=True)
    sandbox.python("other").run("name = 'other'", check=True)
    sandbox.run("echo parent > ~/h; echo parent > /tmp/t", check=True)
    with sandbox.fork() as fork:
        assert (fork.workspace, fork.enforced) == (sandbox.workspace, sandbox.enforced)
        assert sources(fork) == {"default": "live", "other": "live"}
        assert sandbox.origin is None
        cell = "next(counter), db.execute('select n from t').fetchone(), random.random()"
        assert fork.python().run(cell, check=True).value == py.run(cell, check=True).value
        assert fork.python().run("next(counter), next(counter)").value == "(2, 3)"
        assert py.run("next(counter)").value == "2"
        assert fork.python("other").get("name") == "other"

        fork.python().run("open('shared', 'a').write(' fork'); open('new', 'w')", check=True)
        sandbox.run("echo -n ' parent' >> shared; touch later", check=True)
        assert (workspace / "shared").read_text() == "both parent"
        assert sorted(os.listdir(workspace)) == ["later", "shared"]
        assert fork.run("cat shared; echo; ls").stdout == "both fork\nnew\nshared\n"
        assert fork.run("test ! -e ~/h && test ! -e /tmp/t && touch ~/f /tmp/f").ok
        assert sandbox.run("test ! -e ~/f && test ! -e /tmp/f").ok
        # Renaming across folders is what a Landlock rule on another root would refuse.
        fork.python().run("import os; os.mkdir('d'); os.rename('new', 'd/new')", check=True)
        assert [change.path for change in fork.diff().files] == ["d/new", "shared"]
    assert fork.closed
    assert not sandbox.closed
    with pytest.raises(redoubt.ClosedError):
        fork.run("true")


def test_descriptors_and_mappings_are_the_forks_own(make_sandbox, workspace, home):
    (workspace / "sub").mkdir()
    (home / "elsewhere").mkdir()
    for name in "source", "mapped", "viewed":
        (workspace / "sub" / name).write_text("before")
    sandbox = make_sandbox(rw=home / "elsewhere")
    sandbox.python().run(OPEN_FILES + f"outside = open('{home}/elsewhere/f', 'w')", check=True)
    with sandbox.fork() as fork:
        [session] = fork.origin.sessions
        assert any("elsewhere/f" in note for note in session.left_behind), session
        writes = "log.write('{0}'); log.flush(); mapped[:] = anonymous[:] = b'{0}'"
        fork.python().run(writes.format("forked"), check=True)
        sandbox.python().run(writes.format("parent") + "; source.read()", check=True)
        for name in "sub/viewed", "/tmp/t":
            sandbox.run(f"printf parent | dd of={name} conv=notrunc", check=True)
        assert fork.python().run("temporary[:]").value == "b'before'"
        seen = "mapped[:], anonymous[:], viewed[:], source.read()"
        assert fork.python().run(seen).value == "(b'forked', b'forked', b'before', b'fore')"
        assert sandbox.python().run(seen).value == "(b'parent', b'parent', b'parent', b'')"
        assert fork.run("cat sub/log sub/mapped").stdout == "both forkedforked"
        assert sandbox.run("cat sub/log sub/mapped").stdout == "both parentparent"
        assert fork.python().run("outside.write('x'); outside.flush()").error
        refused = fork.run(f"cat {home}/elsewhere/f && touch {home}/elsewhere/g")
        assert "fork" in refused.denials[0].reason
    assert [(f.name, f.read_text()) for f in (home / "elsewhere").iterdir()] == [("f", "")]


@pytest.mark.parametrize("scratch", [False, True])
def test_forks_are_forked_and_outlive_their_parents(make_sandbox, home, scratch, eventually):
    mark = f"MARK={home}"
    line = [make_sandbox(env=[mark], **({"workspace": None} if scratch else {}))]
    line[0].python().run("line = (n for n in range(9)); next(line)", check=True)
    line[0].start("sleep 1000")
    for depth in 1, 2, 3:
        line[-1].files.write(f"f{depth}", "x")
        line.append(line[-1].fork())
        line[-2].close()
        assert line[-1].python().run("next(line)").value == str(depth)
    last = line[-1]
    assert last.run("ls").stdout == "f1\nf2\nf3\n"
    eventually(lambda: len(marked(mark)) == 1)
    before = last.checkpoint()
    last.python().run("next(line); import os; os.remove('f1')", check=True)
    last.restore(before)
    assert last.python().run("next(line), open('f1').read()").value == "(4, 'x')"
    last.close()
    eventually(lambda: not marked(mark))
    assert state(home, "scratch") == state(home, "packages/sandboxes") == []


def test_a_fork_starts_from_any_checkpoint_and_goes_back_to_its_parents(sandbox, workspace):
    py, made = sandbox.python(), []
    (workspace / "folder").mkdir()
    for n in range(3):
        py.run(f"n = (i for i in [{n}]); open('folder/{n}', 'w').close()", check=True)
        made.append(sandbox.checkpoint())
    (workspace / "folder").rename(workspace / "moved")
    listing = "find . -printf '%p %m %T@\\n' | sort"
    for n in 2, 0, 1:
        with sandbox.fork(made[n]) as fork:
            assert fork.python().run("next(n)").value == str(n)
            assert fork.diff(made[n], variables=False).files == []
            found = fork.run(listing).stdout
            assert [s.source for s in fork.restore(made[0]).sessions] == ["live"]
            assert fork.python().run("next(n)").value == "0"
            assert fork.run("ls folder").stdout == "0\n"
        sandbox.restore(made[n])
        assert sandbox.run(listing).stdout == found
    with pytest.raises(redoubt.NotFoundError):
        sandbox.fork("no such label")


def test_a_forks_session_stays_if_its_past_cannot_be_had(sandbox, kill_parked):
    sandbox.python().run("x = 1")
    with sandbox.fork() as fork:
        fork.python().run("x = 2")
        kill_parked(sandbox)
        [session] = fork.restore(fork.origin.checkpoint).sessions
        assert (session.source, fork.python().get("x")) == ("none", 2)


@pytest.mark.once
def test_forks_that_open_side_by_side_keep_each_others_memory(sandbox, eventually):
    sandbox.python().run("pass")
    for _ in range(64):
        sandbox.checkpoint()
    with ThreadPoolExecutor(8) as pool:
        forks = list(pool.map(lambda _: sandbox.fork(), range(8)))
    assert {source for fork in forks for source in sources(fork).values()} == {"live"}
    for fork in forks:
        fork.close()
    eventually(lambda: sandbox.run("cat /proc/*/comm").stdout.count("parked") == 64)


def test_a_fork_that_is_fetching_its_past_outlasts_its_parents_close(sandbox):
    sandbox.python().run("x = 1")
    with sandbox.fork() as fork, ThreadPoolExecutor() as pool:
        closing = None
        while fork.restore(fork.origin.checkpoint).sessions[0].source == "live":
            closing = closing or pool.submit(sandbox.close)
        assert closing
        assert fork.python().get("x") == 1


def test_a_forks_durable_checkpoint_restores_in_its_workspace(sandbox, make_sandbox, home):
    sandbox.python().run("x = 1")
    with sandbox.fork() as fork:
        fork.python().run("x = 2; open('best', 'w').close()", check=True)
        best = fork.checkpoint(durable=True)
    assert sandbox.restore(best).files == ["best"]
    assert sandbox.python().get("x") == 2
    (home / "other").mkdir()
    other = make_sandbox(workspace=home / "other")
    with other.fork() as stranger, pytest.raises(redoubt.NotFoundError):
        stranger.restore(best)


def test_work_in_one_neither_pauses_nor_kills_the_other(sandbox):
    sandbox.python().run("x = 1")
    with ThreadPoolExecutor() as pool:
        forks = list(pool.map(lambda _: sandbox.fork(), range(3)))
    job = forks[0].start("sleep 1000")
    assert sandbox.run("sleep 1000", timeout=0.05).timed_out
    sandbox.restore(sandbox.checkpoint())
    assert sandbox.jobs() == []
    assert not forks[1].run("kill -9 -1; sleep 1000", timeout=0.05).ok
    assert [j.id for j in forks[0].jobs() if j.running] == [job.id]
    assert [s.python().get("x") for s in (sandbox, forks[0], forks[2])] == [1, 1, 1]
    crashed = forks[2].python().run("import os; os.abort()")
    assert "SIGABRT" in crashed.error.message
    assert forks[0].python().run("while True: pass", timeout=0.1).timed_out
    assert forks[0].python().get("x") == 1
    del forks, job
    gc.collect()
    assert sandbox.run("true").ok


@pytest.mark.parametrize("why", ["asked", "no Landlock", "no ctypes"])
def test_a_fork_that_cannot_be_live_gets_the_variables(make_sandbox, monkeypatch, why):
    if why == "no Landlock":
        monkeypatch.setenv("REDOUBT_LANDLOCK_ABI", "1")
    sandbox = make_sandbox()
    sandbox.python().run("def f(): return data\ndata = [1]; stream = (x for x in data)", check=True)
    if why == "no ctypes":
        sandbox.python().run("import sys; sys.modules['_ctypes'] = None", check=True)
    with pytest.warns(redoubt.SandboxWarning, match="lacks stream"):
        fork = sandbox.fork(separate=why == "asked")
    with fork:
        [session] = fork.origin.sessions
        assert (session.source, why.split()[-1] in session.why) == ("saved", True)
        assert fork.python().run("f()").value == "[1]"


def test_a_busy_session_is_not_forked_and_the_fork_says_so(sandbox, eventually):
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(sandbox.python().run, "open('started', 'w')\nwhile True: pass")
        eventually((sandbox.workspace / "started").exists)
        with pytest.warns(redoubt.SandboxWarning, match='lacks session "default"'):
            sandbox.fork().close()
        sandbox.python().interrupt()
        assert cell.result().interrupted


@pytest.mark.once
def test_forks_of_forks_go_on_past_the_kernels_depth(make_sandbox):
    current, seen = make_sandbox(workspace=None), set()
    current.python().run("depth = 0")
    for _ in range(34):
        with current:
            current = current.fork()
        seen.add(sources(current)["default"])
        current.python().run("depth += 1", check=True)
    with current:
        assert (current.python().get("depth"), seen) == (34, {"live", "saved"})


def test_a_copy_renames_folders_and_keeps_hard_links(sandbox):
    sandbox.run("mkdir d; echo 1 > d/a; ln d/a b", check=True)
    sandbox.python().run("import os")
    with sandbox.fork() as overlaid, sandbox.fork(copy=True) as copied:
        assert "cross-device" in overlaid.python().run("os.rename('d', 'e')").error.message
        assert overlaid.run("mv d e && cat e/a").stdout == "1\n"
        copied.python().run("os.rename('d', 'e')", check=True)
        assert copied.run("echo 2 >> b; cat e/a").stdout == "1\n2\n"
        assert [c.path for c in copied.diff().files] == ["b", "d/a", "e/a"]
    assert sandbox.run("cat d/a").stdout == "1\n"


def test_what_no_checkpoint_holds_is_absent_or_read_only(make_sandbox, workspace):
    (workspace / ".env").write_text("SECRET=1")
    (workspace / "deep/data").mkdir(parents=True)
    (workspace / "deep/data/big").write_text("big")
    (workspace / "big.bin").write_text("bin")
    sandbox = make_sandbox(exclude=["**/data", "*.bin"])
    for copy in False, True:
        with sandbox.fork(copy=copy) as fork:
            assert fork.run("cat deep/data/big big.bin; ls -A").stdout == "bigbinbig.bin\ndeep\n"
            assert not fork.run("touch deep/data/new || echo > big.bin").ok
            assert fork.diff().files == []


def test_what_is_hidden_now_stays_so_in_a_fork_of_an_older_checkpoint(make_sandbox, workspace):
    (workspace / "d").mkdir()
    for name in "d/key", "d/plain":
        (workspace / name).write_text(name)
    old = make_sandbox().checkpoint()
    sandbox = make_sandbox(hide="d/key")
    for copy in False, True:
        with sandbox.fork(old, copy=copy) as fork:
            assert fork.run("cat d/*; mv d e; cat e/key").stdout == "d/plain"


def test_a_fork_has_its_own_ports_and_its_parents_rules(make_sandbox):
    sandbox = make_sandbox(net="allow")
    sandbox.allow("other.example.test", "api.example.test")
    sandbox.python().run("import socket", check=True)
    with sandbox.fork() as fork:
        fork.deny("api.example.test")
        resolves = "socket.gethostbyname('%s')"
        assert fork.python().run(resolves % "other.example.test").value.startswith("'198.18.")
        assert fork.python().run(resolves % "api.example.test").denials
        assert sandbox.python().run(resolves % "api.example.test").error is None
        addresses = {}
        for name, one in ("parent", sandbox), ("fork", fork):
            one.files.write("who", name)
            one.python().run(
                "import http.server as h, threading\n"
                "s = h.HTTPServer(('127.0.0.1', 8000), h.SimpleHTTPRequestHandler)\n"
                "threading.Thread(target=s.serve_forever, daemon=True).start()",
                check=True,
            )
            addresses[name] = one.publish(8000, host_port=free_port())
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for name, address in addresses.items():
            with direct.open(f"http://{address}/who") as response:
                assert response.read().decode() == name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_fork_has_its_parents_limits_to_itself(make_sandbox):
    sandbox = make_sandbox(memory="200M")
    sandbox.python().run("x = 1")
    with sandbox.fork() as fork:
        cell = "import time; hog = b'x' * (400 << 20); time.sleep(60)"
        assert fork.python().run(cell).out_of_memory
    assert sandbox.python().get("x") == 1


def test_forks_die_with_their_owner_and_are_swept(start_script, make_sandbox, home, eventually):
    mark = f"MARK={home}"
    owner = start_script(
        f"import redoubt; sb = redoubt.Sandbox('.', env=[{mark!r}]); sb.python().run('1')\n"
        "fork = sb.fork(); second = fork.fork(); sb.close(); print(flush=True); input()"
    )
    owner.stdout.readline()
    assert len(marked(mark)) >= 2
    children = subprocess.check_output(["cat", *Path(f"/proc/{owner.pid}/task").glob("*/children")])
    os.kill(int(children), signal.SIGKILL)
    eventually(lambda: not marked(mark))
    assert state(home, "scratch")
    make_sandbox().close()
    assert state(home, "scratch") == []


def test_asyncio_forks_side_by_side(workspace):
    async def attempt(sandbox, n):
        async with await sandbox.fork() as fork:
            await fork.files.write(f"{n}", "")
            return fork, (await fork.python().run(f"x * {n}")).value

    async def main():
        async with redoubt.AsyncSandbox(workspace) as sandbox:
            await sandbox.python().run("x = 2")
            results = await asyncio.gather(*(attempt(sandbox, n) for n in range(3)))
            await sandbox.merge(results[1][0])
            return [value for _, value in results]

    assert asyncio.run(main()) == ["0", "2", "4"]
    assert os.listdir(workspace) == ["1"]
