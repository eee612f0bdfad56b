"""Checkpoints, restores and diffs of a lasting sandbox, its log, and its end."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import redoubt
from host import alive, descendants

# Whenever it is stopped, z is as full as a, or one step behind.
WRITER = "i=0; while :; do i=$((i+1)); mkdir a/$i; mkdir z/$i; done"


@pytest.fixture
def state(home):
    return home / ".local/state/redoubt"


def test_checkpoint_diff_and_restore(sandbox, workspace):
    assert not sandbox.diff()
    sandbox.run("echo one >a; echo gone >b")
    assert [f.path for f in sandbox.diff().files] == ["a", "b"]
    saved = sandbox.checkpoint("before")
    assert (saved.label, saved.files) == ("before", 2)
    assert not sandbox.diff()
    sandbox.run("echo two >a; rm b; echo new >c")
    diff = sandbox.diff()
    assert [(f.path, f.status) for f in diff.files] == [
        ("a", "modified"),
        ("b", "deleted"),
        ("c", "added"),
    ]
    assert "-one\n+two\n" in diff.patch
    assert [f.path for f in sandbox.diff(path="c").files] == ["c"]
    assert [c.id for c in sandbox.checkpoints()] == [saved.id]

    assert sandbox.restore("before", dry_run=True).files == ["a", "b", "c"]
    assert sandbox.restore(saved, paths=["b"]).files == ["b"]
    restored = sandbox.restore("latest")
    assert (restored.files, restored.warnings) == (["a", "c"], [])
    assert sandbox.run("cat *").stdout == "one\ngone\n"
    sandbox.restore(restored.saved)
    assert (workspace / "c").read_text() == "new\n"
    with pytest.raises(redoubt.NotFoundError, match="nonesuch"):
        sandbox.restore("nonesuch")
    assert sandbox.run("true").ok


def test_a_large_diff_is_whole(sandbox):
    sandbox.checkpoint()
    sandbox.run("seq 1000000 >numbers")
    diff = sandbox.diff()
    assert (diff.truncated, diff.files[0].lines_added) == (False, 1_000_000)
    assert diff.patch.endswith("\n+1000000\n")


def test_a_checkpoint_is_of_one_instant_and_work_goes_on(sandbox, workspace, eventually):
    sandbox.run("mkdir a z")
    writer = sandbox.start(WRITER)
    stopped = sandbox.start("kill -STOP $$; echo continued")
    eventually(lambda: len(os.listdir(workspace / "z")) > 20)
    saved = sandbox.checkpoint()
    count = len(os.listdir(workspace / "z"))
    eventually(lambda: len(os.listdir(workspace / "z")) > count + 20)
    writer.kill()
    assert stopped.read().stdout == ""
    sandbox.restore(saved)
    assert len(os.listdir(workspace / "a")) - len(os.listdir(workspace / "z")) in (0, 1)


def test_a_restore_is_refused_while_a_call_runs(sandbox, workspace, eventually):
    saved = sandbox.checkpoint()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(sandbox.run, "mkfifo /tmp/go; touch made; cat /tmp/go")
        eventually((workspace / "made").exists)
        assert sandbox.checkpoint().files == 1
        with pytest.raises(redoubt.ConflictError, match=r"shell\.exec"):
            sandbox.restore(saved)
        assert (workspace / "made").exists()
        assert sandbox.restore(saved, force=True).files == ["made"]
        sandbox.run("echo on >/tmp/go")
        assert call.result().stdout == "on\n"


def test_a_restore_pauses_a_background_writer(sandbox, workspace, eventually):
    sandbox.run("echo kept >file")
    saved = sandbox.checkpoint()
    writer = sandbox.start("while :; do echo more >>log; done")
    eventually((workspace / "log").exists)
    assert sandbox.restore(saved).files == ["log"]
    eventually((workspace / "log").exists)
    writer.kill()


def test_a_restored_file_is_still_protected(make_sandbox, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    config = workspace / ".git/config"
    original = config.read_text()
    sandbox = make_sandbox()
    saved = sandbox.checkpoint()
    config.write_text(original + "# the user's\n")
    assert sandbox.restore(saved).files == [".git/config"]
    assert not sandbox.run("echo x >>.git/config").ok
    assert sandbox.run("cat .git/config").stdout == original


def test_an_env_file_of_the_sandboxs_own_is_restored(make_sandbox, workspace):
    (workspace / ".env").write_text("dummy-secret")
    sandbox = make_sandbox()
    sandbox.run("mkdir app; echo A=1 >app/.env")
    saved = sandbox.checkpoint()
    sandbox.run("echo A=2 >app/.env")
    (workspace / ".env").write_text("dummy-newer")
    patch = sandbox.diff().patch
    assert "+A=2" in patch
    assert "dummy" not in patch
    sandbox.restore(saved)
    assert (workspace / "app/.env").read_text() == "A=1\n"
    assert (workspace / ".env").read_text() == "dummy-newer"


def test_new_hooks_raise_one_alarm_and_redirects_are_moved(make_sandbox, workspace, cli):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    sandbox = make_sandbox()
    sandbox.run("echo true >.bashrc; echo elsewhere >.git/commondir")
    with pytest.warns(redoubt.SandboxWarning) as alarms:
        sandbox.checkpoint()
    assert len(alarms) == 2
    assert not (workspace / ".git/commondir").exists()
    sandbox.run("echo elsewhere >.git/commondir")
    with pytest.warns(redoubt.SandboxWarning, match="commondir") as alarms:
        sandbox.close()
    assert len(alarms) == 1
    assert not (workspace / ".git/commondir").exists()
    assert cli("log").stdout.count("WARNING") == 3


def test_it_counts_as_live(sandbox, cli):
    saved = sandbox.checkpoint()
    cli("run", "--", "touch", "file")
    assert "overlapped" in cli("undo", "--dry-run").stderr
    assert "still running" in cli("restore", "--dry-run", saved.id).stderr
    sandbox.close()
    assert "still running" not in cli("restore", "--dry-run", saved.id).stderr


def test_calls_are_logged_without_secrets(make_sandbox, cli):
    sandbox = make_sandbox(env={"API_TOKEN": 'dummy-"token'})
    sandbox.run("printenv API_TOKEN OTHER_KEY; printf '\\377'", env={"OTHER_KEY": "dummy-key"})
    sandbox.run("echo dummy-key; seq 500000; printenv API_TOKEN; exit 7")
    with pytest.raises(redoubt.NoCommandError):
        sandbox.run(["nonesuch", "\x1b[2J"])
    sandbox.close()
    text = cli("log").stdout
    for line in (
        "opened",
        "shell.exec echo ${OTHER_KEY}",
        "status 7",
        "failed: nonesuch",
        "3 calls",
    ):
        assert line in text
    assert "\x1b" not in text
    raw = cli("log", "--json").stdout
    assert "dummy" not in raw
    assert len(raw) < 20_000
    events = [json.loads(line) for line in raw.splitlines()]
    results = [e["data"].get("result") for e in events if e["type"] == "call.finished"]
    assert results[0]["stdout"] == {"base64": "JHtBUElfVE9LRU59CiR7T1RIRVJfS0VZfQr/"}
    assert results[1]["stdout"].endswith("500000\n${API_TOKEN}\n")


@pytest.mark.parametrize("options", [{}, {"share_home": True}])
def test_a_scratch_workspace_goes_with_its_sandbox(make_sandbox, state, cli, options):
    one, other = make_sandbox(workspace=None, **options), make_sandbox(workspace=None, **options)
    one.run("echo one >file; mkdir -p locked/in; chmod 0 locked", check=True)
    saved = one.checkpoint()
    one.run("echo two >file", check=True)
    one.restore(saved)
    assert (one.workspace / "file").read_text() == "one\n"
    assert not other.run(["cat", one.workspace / "file"]).ok
    assert not one.run(["cat", state / "redoubt.db"]).ok
    assert saved.id in cli("checkpoints", "--all").stdout
    one.close()
    other.close()
    assert saved.id not in cli("checkpoints", "--all").stdout
    assert not [*state.glob("scratch/*"), *state.glob("homes/*"), *state.glob("store/packs/*")]


OWNER = """
import redoubt, sys
sandbox = redoubt.Sandbox()
sandbox.start("setsid sleep 600")
sandbox.run("echo data >file")
print(sandbox.checkpoint().id, flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("victim", ["owner", "bridge"])
def test_it_dies_with_its_owner(start_script, make_sandbox, state, cli, eventually, victim):
    owner = start_script(OWNER)
    saved = owner.stdout.readline().strip()
    assert saved in cli("checkpoints", "--all").stdout
    family = descendants(owner.pid)
    assert len(family) >= 3
    os.kill(owner.pid if victim == "owner" else family[0], signal.SIGKILL)
    eventually(lambda: not any(map(alive, family)))
    if victim == "bridge":
        assert list(state.glob("scratch/*"))
        make_sandbox().close()
    assert not [*state.glob("scratch/*"), *state.glob("packages/sandboxes/*")]
    assert not list(state.glob("locks/run-*"))
    assert saved not in cli("checkpoints", "--all").stdout


def test_a_guest_that_is_killed_ends_its_calls(start_script):
    owner = start_script("""
import redoubt
sandbox = redoubt.Sandbox(".")
for _ in range(2):
    try:
        sandbox.run("echo; sleep 600", on_stdout=lambda _: print("running", flush=True))
    except redoubt.ClosedError as error:
        print(error.message)
sandbox.close()
""")
    assert owner.stdout.readline() == "running\n"
    os.kill(descendants(owner.pid)[1], signal.SIGKILL)
    assert owner.stdout.read() == "lost the sandbox: its first process was killed\n" * 2
    assert owner.wait() == 0


def test_a_long_log_is_listed_whole(sandbox, cli):
    for _ in range(600):
        sandbox.jobs()
    lines = cli("log").stdout.splitlines()
    assert len(lines) == 1 + 2 * 600
    assert cli("log", "-n", "2").stdout.splitlines() == lines[-2:]


BUSY_OWNER = """
import contextlib, redoubt, sys
with redoubt.Sandbox(".") as sandbox:
    for rounds in map(int, sys.stdin):
        for i in range(rounds):
            sandbox.run("echo")
            sandbox.run("cat", stdin="x")
            sandbox.run("echo", terminal=True)
            sandbox.start("echo").wait()
            sandbox.run("sleep 0.001 &")
            with contextlib.suppress(ZeroDivisionError):
                sandbox.run("yes" if i % 10 == 0 else "echo", on_stdout=lambda _: 1 / 0)
        assert sandbox.run(f"head -c {rounds}M /dev/zero").truncated
        print(flush=True)
"""


def test_nothing_piles_up(start_script, eventually):
    owner = start_script(BUSY_OWNER)

    def after(rounds):
        """The megabytes, and the room for descriptors, of the bridge and the guest."""
        print(rounds, file=owner.stdin, flush=True)
        assert owner.stdout.readline() == "\n"
        eventually(lambda: len(descendants(owner.pid)) == 2)
        for pid in descendants(owner.pid):
            words = Path(f"/proc/{pid}/status").read_text().split()
            memory, table = (int(words[words.index(key) + 1]) for key in ("RssAnon:", "FDSize:"))
            yield memory >> 10, table

    early, late = list(after(100)), list(after(os.environ.get("REDOUBT_TEST_ROUNDS", "300")))
    for (memory, table), (later_memory, later_table) in zip(early, late):
        assert later_memory < memory + 24
        assert later_table <= max(table, 128)
