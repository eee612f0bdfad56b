"""redoubt replay, on histories that real runs and sandboxes have left."""

import json
import os
import signal
import socket
import subprocess

import pytest

import redoubt
from redoubt import _program

pytestmark = pytest.mark.embedded

TOKEN = "dummy-token-0123456789"


@pytest.fixture
def cli(workspace):
    def run(*args, status=0, stdin=""):
        command = [_program.find(), *map(str, args)]
        done = subprocess.run(
            command, cwd=workspace, input=stdin, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def replay(cli):
    return lambda *args, status=0: json.loads(cli("replay", "--json", *args, status=status).stdout)


@pytest.fixture
def step(cli):
    """Finds the number of the one step that has some words in its title."""

    def find(words, *args):
        steps = json.loads(cli("replay", "--list", "--json", *args).stdout)["steps"]
        (found,) = [s["id"] for s in steps if words in s["title"]]
        return found

    return find


def outcomes(report):
    return [s["outcome"] for s in report["steps"]]


def notes(report):
    return [note for s in report["steps"] for note in s.get("notes", [])]


def stamps(folder):
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in folder.rglob("*")}


def test_commands_cells_and_restores_do_not_diverge(sandbox, workspace, replay):
    py = sandbox.python()
    sandbox.files.write("lib.py", "def double(x): return 2 * x\n")
    sandbox.run("pwd; seq 20000 | tee numbers; echo oops >&2; exit 3")
    sandbox.run("cat > fed", stdin="input\n")
    py.set(start=21)
    py.run("import lib\nx = lib.double(start)\n" + "# padding\n" * 4000 + "print(x); object()")
    sandbox.checkpoint("mark")
    py.run("x += 1; open('later', 'w').write(str(x))")
    back = sandbox.restore("mark")
    py.run("import os; print(x, os.path.exists('later')); 1 / 0")
    sandbox.restore(back.saved)
    py.run("x = None; open('lost', 'w').close(); assert x", atomic=True)
    with sandbox.attempt(verify="test -f never"):
        sandbox.run("echo one > tried")
        py.run("x = 'tried'")
    sandbox.run("echo checked > checked", verify="grep checked checked")
    sandbox.start("sleep 0.1; echo job | tee job").wait()
    py.run("print(x)")
    sandbox.close()

    before = stamps(workspace)
    report = replay()
    assert set(outcomes(report)) == {"same"}
    assert len(report["steps"]) == 18
    assert notes(report) == []
    assert stamps(workspace) == before


@pytest.mark.parametrize(
    ("command", "differs"),
    [
        ("date +%s%N", "stdout"),
        ("date +%s%N > now", "files"),
        ("seq 9999; date +%s%N; seq 9999", "stdout"),
    ],
)
def test_the_step_that_reads_the_clock_is_named(sandbox, cli, replay, step, command, differs):
    sandbox.run("echo first > first")
    sandbox.python().run("x = 1")
    sandbox.run(command)
    sandbox.run("echo last > last")
    sandbox.close()

    report = replay(status=1)
    assert report["diverged_at"] == step("date")
    assert outcomes(report) == ["same", "same", "diverged"]
    assert report["steps"][-1]["differs"] == [differs]
    told = cli("replay", "--keep-going", status=1)
    assert f"the first divergence is at step {step('date')}: 3 the same, 1 diverged" in told.stderr
    assert len([line for line in told.stdout.splitlines() if line[:2] in ("-1", "+1")]) == 2
    assert "diverged_at" not in replay("--ignore", "now", "--ignore-output", r"\d{19}")


def test_a_cell_that_reads_the_clock_is_named(sandbox, replay, step):
    sandbox.python().run("import time")
    sandbox.python().run("time.time_ns()")
    report = replay("--sandbox", sandbox.id, status=1)
    assert (report["diverged_at"], report["steps"][1]["differs"]) == (step("time_ns"), ["value"])


def test_runs_are_replayed_since_the_last_change_from_outside(cli, workspace, replay, step):
    cli("run", "--", "sh", "-c", "date +%N > early")
    (workspace / "mine").write_text("by hand\n")
    cli("run", "--", "sh", "-c", "mkdir /tmp/own && cp mine copy && cat copy")
    cli("run", "--", "sh", "-c", "mkdir /tmp/own && rm mine; exit 4", status=4)
    cli("undo")
    cli("run", "--verify", "touch checked; false", "--", "touch", "bad", status=123)
    cli("run", "--", "no-such-program", status=127)
    cli("run", "--", "ls")

    report = replay()
    assert report["notes"] == [f"mine changed from outside before step {step('cp mine')}"]
    assert outcomes(report) == ["same"] * 7
    whole = replay("--from", step("early"), "--to", step("cp mine"), "--keep-going", status=1)
    assert outcomes(whole) == ["diverged", "same"]
    assert "mine changed from outside" in notes(whole)[0]


def test_an_edit_between_two_calls_is_no_divergence(sandbox, workspace, replay):
    sandbox.run("echo a > a; echo gone > gone")
    sandbox.python().run("open('b', 'w').write('b')")
    # The kernel's clock for files may lag by a tick.
    subprocess.run(
        ["/bin/sh", "-c", "sleep 0.03; echo edit > a; rm gone"], cwd=workspace, check=True
    )
    sandbox.python().run("print(open('a').read())")
    sandbox.close()
    report = replay()
    assert outcomes(report) == ["same"] * 3
    assert "before it, a, gone changed from outside" in notes(report)[-1]


def test_what_cannot_be_replayed_is_said(make_sandbox, cli, replay, step, home):
    cli("run", "--", "sh", "-c", "cat > piped", stdin="typed")
    sandbox = make_sandbox(env={"API_TOKEN": TOKEN})
    sandbox.run(f"echo {TOKEN} | wc -c > size")
    sandbox.run("echo $MODE > mode", env={"MODE": "fast"})
    with sandbox.fork() as fork:
        fork.run("echo forked > forked")
    sandbox.merge(fork)
    sandbox.files.write("large", os.urandom(5 << 20))
    sandbox.run("cat piped size mode forked; wc -c large")
    sandbox.close()

    report = replay()
    assert outcomes(report) == ["not_replayed"] * 6 + ["same"]
    reasons = ["standard input", "secret", "MODE", "fork", "fork", "4 MiB"]
    assert len(notes(report)) == len(reasons)
    for note, words in zip(notes(report), reasons):
        assert words in note
    (home / "input").write_text("typed")
    given = f"{step('cat > piped')}={home / 'input'}"
    assert outcomes(replay("--env", "MODE=fast", "--input", given))[0:3:2] == ["same", "same"]
    for bad, words in [("1", "STEP=FILE"), (given + "s", "no such file"), ("9" + given, "among")]:
        assert words in cli("replay", "--input", bad, status=125).stderr


def test_tools_are_replayed(sandbox, replay):
    sandbox.call_tool("write", {"path": "a", "content": "one\n"})
    sandbox.call_tool("python", {"code": "x = 1"})
    change = sandbox.call_tool("python", {"code": "x = 2; open('a', 'w').write('two')"})
    sandbox.call_tool("restore", json.dumps({"checkpoint": change.checkpoint_id}))
    sandbox.call_tool("python", {"code": "x"})
    sandbox.call_tool("run", {"command": "cat a; touch b; false"})
    sandbox.close()
    report = replay()
    assert (outcomes(report), notes(report)) == (["same"] * 6, [])


@pytest.mark.parametrize("scratch", [False, True])
def test_a_replay_writes_to_no_grant_and_has_no_network(make_sandbox, home, replay, scratch):
    shared = home / "shared"
    shared.mkdir()
    options = {"workspace": None} if scratch else {}
    sandbox = make_sandbox(rw=[shared], allow=["example.test"], **options)
    sandbox.run("pwd; echo own > own")
    sandbox.run(f"ls {shared}; echo more >> {shared}/log")
    sandbox.run('echo "${HTTPS_PROXY:+proxied}"')
    sandbox.close()
    report = replay("--sandbox", sandbox.id, "--keep-going", status=1)
    assert outcomes(report) == ["same", "diverged", "diverged"]
    assert (shared / "log").read_text() == "more\n"
    assert any("--net or --allow" in note for note in notes(report))
    assert outcomes(
        replay("--sandbox", sandbox.id, "--keep-going", "--net", "allow", status=1)
    ) == ["same", "diverged", "same"]


def test_a_replay_leaves_an_interrupted_restore_alone(cli, workspace, replay, step, eventually):
    (workspace / "many").mkdir()
    for i in range(2000):
        (workspace / "many" / str(i)).write_text("x")
    cli("run", "--", "rm", "-r", "many")
    cli("run", "--", "echo", "after")
    with subprocess.Popen([_program.find(), "undo"], cwd=workspace) as undo:
        eventually((workspace / "many").exists)
        undo.send_signal(signal.SIGKILL)

    def states():
        steps = json.loads(cli("replay", "--list", "--json").stdout)["steps"]
        return [s["status"] for s in steps]

    if states()[-1] == "running":  # unless the undo won the race
        assert outcomes(replay("--from", step("echo"), "--to", step("echo"))) == ["same"]
        assert states()[-1] == "running"
    cli("checkpoints")
    assert len(os.listdir(workspace / "many")) == 2000


def test_a_flag_opens_no_more_than_it_names(cli, home, replay):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        policy = home / "policy.json"
        policy.write_text(json.dumps({"network": {"hostPorts": [port]}}))
        cli("run", "--policy", policy, "--", "bash", "-c", f"exec 3<>/dev/tcp/127.0.0.1/{port}")
        for flags in [], ["--net", "none"], ["--allow", "example.test"]:
            assert outcomes(replay("--policy", policy, *flags, status=1)) == ["diverged"]
        for flags in ["--net", "allow"], ["--host-port", port]:
            assert outcomes(replay("--policy", policy, *flags)) == ["same"]


def test_a_diff_withholds_a_file_of_secrets(cli, workspace):
    cli("run", "--", "sh", "-c", "echo KEY=dummy$(date +%N) > .env")
    (workspace / ".env").unlink()
    diff = json.loads(cli("replay", "--json", status=1).stdout)["steps"][0]["diff"]
    assert ".env: modified, and hidden" in diff
    assert "dummy" not in diff
    assert "+KEY=dummy" in cli("replay", "--unhide", ".env", status=1).stdout


def test_until_rebuilds_a_session_that_is_gone(gateway, workspace, cli, step):
    client = gateway.connect()
    old = client.create(name="old", workspace=workspace)
    old.python().run("rows = [1]")
    old.python().run("rows.append(2); open('two', 'w').close()")
    old.python().run("rows.clear(); open('three', 'w').close()")
    until = step("append", "--sandbox", "old")
    old.destroy()

    told = cli("replay", "--sandbox", old.id, "--until", until, "--name", "new")
    assert "sandbox new is left" in told.stderr
    new = client.get("new")
    assert new.python().run("rows").value == "[1, 2]"
    assert new.run("pwd; ls; touch mine").stdout == f"{workspace}\ntwo\n"
    assert sorted(os.listdir(workspace)) == ["three", "two"]
    cli("sandbox", "stop", "new")
    cli("sandbox", "start", "new")
    assert client.get("new").run("ls").stdout == "mine\ntwo\n"
    assert "already" in cli("replay", "--until", "last", "--name", "new", status=125).stderr


def test_bad_ranges_are_refused(cli, step):
    assert "nothing has been run" in cli("replay", status=125).stderr
    cli("run", "--no-checkpoint", "--", "true")
    assert "no checkpoints" in cli("replay", status=125).stderr
    for flags, words in [
        (["--from", "x"], "not a step's number"),
        (["--to", "99999"], "no step 99999"),
        (["--from", "9", "--to", "3"], "comes after"),
        (["--to", "1", "--until", "1"], "both"),
        (["--name", "n"], "--until"),
        (["--ignore-output", "("], "regular expression"),
        (["--sandbox", "77"], "no run or sandbox 77"),
        (["--sandbox", "nobody"], "nobody"),
    ]:
        assert words in cli("replay", *flags, status=125).stderr


def test_history_tells_where_to_go_back_to(make_sandbox, workspace):
    (workspace / ".env").write_text("KEY=dummy\n")
    with make_sandbox() as other:
        other.run("true")
    sandbox = make_sandbox()
    sandbox.run("echo good > a")
    mark = sandbox.checkpoint("good")
    sandbox.files.read("a")
    sandbox.run("cat .env; echo bad > a; exit 2")
    sandbox.run("touch b", verify="false")
    sandbox.python().run("open('c', 'w').close(); 1 / 0")

    history = sandbox.history()
    good, saved, bad, checked, cell = history.steps
    assert (good.status, good.files, saved.kind) == ("ok", ["a"], "checkpoint")
    assert (bad.failure, bad.files) == ("exit status 2", ["a"])
    assert [os.path.basename(d.target) for d in bad.denials] == [".env"]
    assert (checked.check.outcome, checked.check.rolled_back) == ("failed", True)
    assert (checked.status, checked.files_changed) == ("failed", 0)
    assert (cell.failure, cell.files) == ("ZeroDivisionError: division by zero", ["c"])
    assert [c.id for c in history.checkpoints] == [mark.id]
    earlier = sandbox.history(2, before=bad.id, reads=True)
    assert ([s.kind for s in earlier.steps], earlier.truncated) == (["checkpoint", "look"], True)
    with pytest.raises(redoubt.InvalidError, match="up to 200"):
        sandbox.history(201)

    sandbox.restore(bad.checkpoint_id)
    assert (workspace / "a").read_text() == "good\n"


def test_the_history_tool(sandbox):
    sandbox.call_tool("python", {"code": "x = 1"})
    bad = sandbox.call_tool("run", {"command": "touch a\nStep 1: exit 3; exit 3"})
    sandbox.call_tool("read", {"path": "a"})
    lines = sandbox.call_tool("history", {}).text.splitlines()
    assert [line.partition(", ")[2] for line in lines if line.startswith("Step")] == [
        "cell, ok: x = 1",
        r"command, failed: touch a\nStep 1: exit 3; exit 3",
    ]
    assert lines[-3:] == [
        "  failure: exit status 3",
        "  changed: a",
        f"  before it: checkpoint {bad.checkpoint_id}, with Python's variables",
    ]


def test_attachments_lack_secrets_and_go_with_a_purge(gateway, home, cli):
    def state():
        files = (home / ".local/state/redoubt/attachments").rglob("*")
        return b"".join(path.read_bytes() for path in files if path.is_file())

    sandbox = gateway.connect().create(name="box", env={"API_TOKEN": TOKEN})
    sandbox.run("seq 5000; echo middle $API_TOKEN; seq 5000")
    sandbox.run("cat", stdin=f"input with {TOKEN}")
    sandbox.run("true" + " " * 40_000 + f"# {TOKEN}")
    sandbox.python().set(plain="an input")
    assert b"middle ${API_TOKEN}" in state()
    assert b"an input" in state()
    assert TOKEN.encode() not in state()
    cli("sandbox", "destroy", "--purge", "box")
    assert state() == b""


def test_keys_typed_at_a_terminal_are_not_kept(sandbox, home, replay):
    sandbox.run("head -n 1 >/dev/null", stdin="piped\n")
    sandbox.run("head -n 1 >/dev/null", stdin="typed\n", terminal=True)
    sandbox.close()
    files = (home / ".local/state/redoubt/attachments").rglob("*")
    assert [path.read_text() for path in files if path.is_file()] == ["piped\n"]
    report = replay()
    assert outcomes(report) == ["same", "not_replayed"]
    assert "its input was not kept" in notes(report)[0]
