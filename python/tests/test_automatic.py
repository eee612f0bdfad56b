"""The checkpoints that calls begin from, and how they are thinned."""

import json
import os
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import redoubt


@pytest.fixture
def beginnings(cli):
    """The checkpoint that each call so far began from, as the log has it."""

    def read():
        events = map(json.loads, cli("log", "--json").stdout.splitlines())
        return [e["data"].get("checkpoint") for e in events if e["type"] == "call.finished"]

    return read


@pytest.fixture
def limited(make_sandbox, home):
    def make(auto_checkpoint=None, **checkpoints):
        (home / "policy.json").write_text(json.dumps({"checkpoints": checkpoints}))
        return make_sandbox(policy=home / "policy.json", auto_checkpoint=auto_checkpoint)

    return make


def contents(folder):
    return {p.name: p.read_text() for p in folder.iterdir() if p.is_file()}


def test_each_call_that_writes_can_be_taken_back(sandbox, workspace, home, beginnings):
    (workspace / "mine").write_text("the only copy")
    (home / "upload").write_text("uploaded")
    states = []
    for number, call in enumerate(
        (
            lambda: sandbox.run("rm mine"),
            lambda: sandbox.files.write("a", "written"),
            lambda: sandbox.run("cat >a", stdin="fed"),
            lambda: sandbox.files.upload(home / "upload", "a"),
            lambda: sandbox.python().run("import pathlib; pathlib.Path('a').write_text('cell')"),
            lambda: sandbox.files.move("a", "b"),
            lambda: sandbox.files.remove("b"),
        )
    ):
        (workspace / "edited").write_text(f"on the host {number // 2}")
        states.append(contents(workspace))
        call()
    began = [checkpoint for checkpoint in beginnings() if checkpoint]
    assert len(began) == len(states)
    for checkpoint, state in zip(began, states):
        sandbox.restore(checkpoint)
        assert contents(workspace) == state


def test_nothing_is_saved_until_a_call_can_write_and_something_changed(sandbox, beginnings):
    sandbox.files.list(".")
    assert sandbox.checkpoints(auto=True) == []
    sandbox.run("true")
    sandbox.run("cat", stdin="x")
    asked = sandbox.checkpoint()
    sandbox.run("touch a")
    sandbox.run("true")
    last, _, first = (c.id for c in sandbox.checkpoints(auto=True))
    assert [c for c in beginnings() if c] == [first, first, asked.id, last]
    assert sandbox.restore("latest").restored_to == asked.id


def test_it_can_be_turned_off(limited):
    for by_keyword, by_file, saved in ((False, True, 0), (None, False, 0), (True, False, 1)):
        with limited(by_keyword, auto=by_file) as sandbox:
            sandbox.run("touch a", check=True)
            assert len(sandbox.checkpoints(auto=True)) == saved


def test_calls_side_by_side_and_a_job_that_never_rests(sandbox, workspace, beginnings):
    job = sandbox.start("while :; do echo more >log; done")

    def work(name):
        for i in range(5):
            sandbox.run(f"echo {i} >{name}", check=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    sandbox.run("rm a b c d", check=True)
    began = beginnings()
    assert all(began)
    job.kill()
    sandbox.restore(began[-1])
    assert [(workspace / name).read_text() for name in "abcd"] == ["4\n"] * 4


def test_a_workspace_that_is_too_large(limited, workspace):
    sandbox = limited(maxFiles=20)
    sandbox.run("mkdir many; cd many; touch $(seq 30)", check=True)
    with pytest.raises(redoubt.TooLargeError, match="nothing was done") as refused:
        sandbox.run("touch ran")
    assert "fs.remove" in refused.value.hint
    with pytest.raises(redoubt.TooLargeError) as refused:
        limited(maxFiles=20).files.remove("many", recursive=True)  # it has saved nothing yet
    assert "auto_checkpoint" in refused.value.hint
    assert len(os.listdir(workspace / "many")) == 30
    assert not (workspace / "ran").exists()
    assert limited(False, maxFiles=20).run("true").ok

    with pytest.warns(redoubt.SandboxWarning, match="could not be saved before this removal"):
        sandbox.files.remove("many", recursive=True)
    assert sandbox.run("touch ran").ok


def test_they_are_thinned_while_the_sandbox_lives(limited, workspace, cli, beginnings):
    (workspace / "a").write_text("original")
    sandbox = limited(keepRuns=4)
    for i in range(30):
        sandbox.files.write("a", str(i))
        if i == 10:
            asked = sandbox.checkpoint()
    began = [checkpoint for checkpoint in beginnings() if checkpoint]
    kept = {c.id for c in sandbox.checkpoints(auto=True)}
    assert len(kept) <= 10
    assert {began[0], asked.id, *began[-3:]} <= kept

    # The one that the next call would begin from is in use.
    sandbox.run("true")
    cli("gc", "--keep", "0")
    sandbox.run("rm a")
    sandbox.restore(beginnings()[-1])
    assert (workspace / "a").read_text() == "29"
    sandbox.restore(asked)
    assert (workspace / "a").read_text() == "10"
    cli("fsck")


def test_they_do_not_bury_the_others_in_a_listing(sandbox, cli):
    sandbox.checkpoint("mine")
    for i in range(26):
        sandbox.files.write("a", str(i))
    assert [c.label for c in sandbox.checkpoints()] == ["mine"]
    short, whole = cli("checkpoints"), cli("checkpoints", "--auto")
    assert "mine" in short.stdout
    assert "5 older automatic ones" in short.stderr
    assert (short.stdout.count("before call"), whole.stdout.count("before call")) == (20, 25)


def test_a_new_hook_is_reported_by_the_next_call(make_sandbox, workspace):
    subprocess.run(
        "git init -q; git config core.hooksPath hooks", shell=True, cwd=workspace, check=True
    )
    sandbox = make_sandbox()
    sandbox.run("mkdir other; echo true >other/pre-commit; chmod +x other/*")
    sandbox.run("mv other hooks")
    with pytest.warns(redoubt.SandboxWarning, match="wrote hooks"):
        sandbox.run("true")


RESTORER = """
import redoubt, sys
sandbox = redoubt.Sandbox(".")
saved = sandbox.checkpoint()
sandbox.run("rm -r many; echo new >made", check=True)
print(flush=True)
sandbox.restore(saved)
sys.stdin.read()
"""


@pytest.mark.once
def test_a_restore_that_is_killed_is_finished_by_the_next_use(
    start_script, workspace, cli, eventually
):
    (workspace / "many").mkdir()
    whole = {str(i): "x" for i in range(2000)}
    for name in whole:
        (workspace / "many" / name).write_text("x")
    owner = start_script(RESTORER)
    owner.stdout.readline()
    tasks = Path(f"/proc/{owner.pid}/task").iterdir()
    (bridge,) = (int(pid) for task in tasks for pid in (task / "children").read_text().split())
    eventually((workspace / "many").exists)
    os.kill(bridge, signal.SIGKILL)
    owner.stdin.close()
    owner.wait()
    cli("checkpoints")
    assert contents(workspace / "many") == whole
    assert os.listdir(workspace) == ["many"]
    cli("redo", "--yes")
    assert os.listdir(workspace) == ["made"]


def test_a_scratch_sandbox_frees_its_space_once_that_is_worth_it(make_sandbox, workspace, cli):
    (workspace / "large").write_bytes(os.urandom(1 << 20))
    make_sandbox().checkpoint()
    for size, collections in ((40_000, 0), (40_000, 1), (10, 1)):
        with make_sandbox(workspace=None) as scratch:
            scratch.files.write("a", os.urandom(size))
            scratch.run("true")
        assert cli("log", "--all", "--json").stdout.count("store.collected") == collections


def test_what_a_scratch_sandbox_held_does_not_linger(make_sandbox, workspace, home, cli):
    state = home / ".local/state/redoubt"

    def lingers():
        return any(b"private 42" in p.read_bytes() for p in state.rglob("*") if p.is_file())

    (workspace / "large").write_bytes(os.urandom(1 << 20))
    cli("checkpoint")
    with make_sandbox(workspace=None) as scratch:
        scratch.run("head -c 9000 /dev/urandom >a; echo private $((6 * 7)) >>a")
        scratch.run("true")
    cli("run", "--", "true")
    assert "store.collected" not in cli("log", "--all", "--json").stdout
    with closing(sqlite3.connect(state / "redoubt.db")) as db, db:
        db.execute("UPDATE store SET dropped_since = dropped_since - 24 * 3600")
    assert lingers()
    cli("run", "--", "true")
    assert "store.collected" in cli("log", "--all", "--json").stdout
    cli("gc")
    assert not lingers()


# A program that its user cannot read runs undumpable.
UNDUMPABLE = """import shutil, subprocess, sys
os.chmod(shutil.copy(sys.executable, "/tmp/python"), 0o111)
loop = "import ctypes, mmap, sys\\nfor l in sys.stdin: exec(l); print(ctypes.CDLL(None).prctl(3))"
child = subprocess.Popen(
    ["/tmp/python", "-uc", loop], stdin=-1, stdout=-1, bufsize=0,
    env={"PYTHONHOME": sys.base_prefix, "LD_LIBRARY_PATH": sys.base_prefix + "/lib"},
)
def tell(line):
    child.stdin.write(line.encode() + b"\\n")
    assert child.stdout.readline() != b"1\\n"
"""
UNHEARD = {
    "by a name that has gone": (
        "f = open('t', 'wb', 0); os.remove('a'); os.link('t', 'a'); os.remove('t'); f.write(b'1')",
        "f.write(b'2'); f.close()",
    ),
    "through an undumpable process's mapping": (
        UNDUMPABLE + "tell('''f = open('a', 'r+b')''')",
        "tell('m = mmap.mmap(f.fileno(), 0); m[0] = 50')",
    ),
}


@pytest.mark.parametrize("how", UNHEARD)
def test_a_write_that_raises_no_event_is_taken_back(sandbox, workspace, how):
    prepare, write = UNHEARD[how]
    (workspace / "a").write_text("1")
    py = sandbox.python()
    assert not py.run("import ctypes, mmap, os; " + prepare).error
    sandbox.run("true")
    before = sandbox.checkpoints(auto=True)[0]
    assert not py.run(write).error
    assert [f.path for f in sandbox.diff(before).files] == ["a"]
    sandbox.restore(before, paths=["a"])
    assert contents(workspace) == {"a": "1"}


def test_a_cover_that_the_host_moves_is_not_taken_for_the_file(make_sandbox, workspace):
    (workspace / "old").mkdir()
    (workspace / "old/.env").write_text("secret")
    (workspace / "old/a").write_text("plain")
    sandbox = make_sandbox()
    before = sandbox.checkpoint()
    (workspace / "old").rename(workspace / "new")
    assert "new/.env" in sandbox.restore(before).warnings[0]
    assert contents(workspace / "old") == {"a": "plain"}
    assert contents(workspace / "new") == {".env": "secret"}


def test_a_restore_does_not_hand_a_sandbox_what_it_hides(make_sandbox, workspace, cli):
    for name in ("secret", "plain"):
        (workspace / name).write_text(name)
    before = cli("checkpoint").stdout.strip()
    for name in ("secret", "plain"):
        (workspace / name).unlink()
    with pytest.warns(redoubt.SandboxWarning, match="matches nothing"):
        sandbox = make_sandbox(hide=["secret"])
    assert "secret" in sandbox.restore(before).warnings[0]
    assert contents(workspace) == {"plain": "plain"}


def test_hooks_in_a_forks_last_checkpoint_are_reported_by_the_cli(sandbox, cli):
    with sandbox.fork() as fork:
        fork.run("echo planted >.envrc", check=True)
    sandbox.close()
    assert "wrote .envrc" in cli("restore", fork.last_checkpoint.id).stderr
