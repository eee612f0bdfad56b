"""Calls that carry a check, and attempts."""

import asyncio
import contextvars
import json
import subprocess
import threading

import pytest

import redoubt
from host import PROGRAM
from redoubt import Check

# Counts tries in /tmp, which no rollback reaches.
COUNT = "echo >> /tmp/tries"


def tries(sandbox):
    return len(sandbox.run("cat /tmp/tries; rm -f /tmp/tries").stdout)


def events(workspace, kind):
    log = subprocess.check_output([PROGRAM, "log", "--json"], cwd=workspace, text=True)
    return [e["data"] for e in map(json.loads, log.splitlines()) if e["type"] == kind]


def test_a_command_is_kept_only_if_it_and_its_check_pass(make_sandbox, workspace, home):
    (home / "extra").mkdir()
    (workspace / "a").write_text("old")
    sandbox = make_sandbox(rw=home / "extra", allow=["example.com"])
    kept = sandbox.run("printf new > a", verify="grep -q new a", check=True).verification
    assert (kept.passed, kept.outcome, kept.rolled_back) == (True, "passed", False)

    result = sandbox.run("printf bad > a; touch b", verify="touch c; echo why; grep -q new a")
    found = result.verification
    assert (result.exit_code, result.ok, found.outcome) == (0, False, "failed")
    assert (found.rolled_back, found.output, found.restored_files) == (True, "why\n", [*"abc"])
    assert found.uncovered == ["HOME", "/tmp", str(home / "extra"), "the network"]
    assert {p.name: p.read_text() for p in workspace.iterdir()} == {"a": "new"}
    with pytest.raises(redoubt.CheckFailedError, match="rolled back"):
        result.check()
    sandbox.restore(found.saved)
    assert (workspace / "a").read_text() == "bad"

    for command, check, outcome in [
        ("touch d; false", "touch /tmp/ran", "skipped"),
        ("touch d", Check("sleep 100", timeout=0.1), "timeout"),
        ("touch d", "no-such-program", "error"),
        ("touch d", Check(tests="true"), "error"),
        ("touch d", Check(python="1 / 0"), "error"),
        ("touch d", Check(python="[]  # is false"), "failed"),
        ("touch d", Check(primitive="verify.command", params={"command": "false"}), "failed"),
    ]:
        found = sandbox.run(command, verify=check).verification
        assert (found.outcome, found.rolled_back) == (outcome, True)
        assert not (workspace / "d").exists()
    assert not sandbox.run("test -e /tmp/ran").ok


def test_retries_start_from_the_checkpoint_and_each_leaves_a_step(sandbox, workspace):
    sandbox.checkpoint()
    (workspace / "earlier").touch()
    third = Check("test $(wc -l < /tmp/tries) = 3", retries=5)
    found = sandbox.run(f"{COUNT}; echo x >> a", verify=third).verification
    assert (found.passed, found.attempts, tries(sandbox)) == (True, 3, 3)
    assert (workspace / "a").read_text() == "x\n"
    steps = events(workspace, "trace.step")
    assert [(s["attempt"], s["recovery_path"]) for s in steps] == [
        (1, "retry"),
        (2, "retry"),
        (3, ""),
    ]
    assert len({s["trace_id"] for s in steps}) == 1
    manifest = steps[0]["manifest"]
    assert manifest["files_modified_since_prev"] == ["earlier"]
    assert [(e["kind"], e["target"]) for e in manifest["effect_log"]] == [("file_write", "a")]

    found = sandbox.run(f"{COUNT}; rm a", verify=Check("false", retries=1)).verification
    assert (found.rolled_back, tries(sandbox)) == (True, 2)
    fed = sandbox.run(f"{COUNT}; cat > a", stdin="x", verify=Check("false", retries=3))
    assert (fed.verification.rolled_back, tries(sandbox)) == (True, 1)
    assert "cannot be sent twice" in fed.verification.warnings[0]

    # What is declared reversible is retried by default, until it fails in the same way.
    reversible = sandbox.call("verify.command", command=COUNT, verify={"command": "false"})
    assert (reversible["check"]["recovery"], tries(sandbox)) == ("abort", 2)


def test_an_escalation_keeps_the_changes_and_tells(sandbox, workspace):
    with pytest.warns(redoubt.SandboxWarning, match="changes are kept"):
        found = sandbox.run("touch a", verify=Check("false", on_failure="escalate")).verification
    assert (found.escalated, found.rolled_back, (workspace / "a").exists()) == (True, False, True)
    assert [e["checkpoint_id"] for e in events(workspace, "check.escalated")] == [found.checkpoint]


def test_a_bad_check_or_a_failed_checkpoint_blocks_the_call(make_sandbox, workspace, home):
    sandbox = make_sandbox()
    for check in [
        {},
        "true",
        {"comand": "true"},
        {"command": "true", "python": "1"},
        {"command": "true", "min_tests": 1},
        {"command": "true", "retries": 11},
        {"command": "true", "on_failure": "shrug"},
        {"command": "true", "on_failure": "escalate", "retries": 1},
        {"primitive": "network.allow", "params": {"hosts": ["example.com"]}},
    ]:
        with pytest.raises(redoubt.InvalidError):
            sandbox.call("shell.exec", command="touch ran", verify=check)
    (home / "policy.json").write_text('{"checkpoints": {"maxSize": "1K"}}')
    (workspace / "big").write_text("x" * 5000)
    small = make_sandbox(policy=home / "policy.json", auto_checkpoint=False)
    with pytest.raises(redoubt.TooLargeError, match="nothing was done"):
        small.run("touch ran", verify="true")
    assert not (workspace / "ran").exists()
    assert [s["layer_a_outcome"] for s in events(workspace, "trace.step")] == ["failed"]
    assert small.run("touch ran").ok


def test_edits(sandbox, workspace):
    sandbox.files.write("a", "one", verify="grep one a")
    with pytest.raises(redoubt.InvalidError):
        sandbox.files.edit("a", "absent", "two", verify="false")
    refused = sandbox.call(
        "macro.safe_edit", path="a", mode="search_replace", search="absent", test_command="true"
    )
    assert (refused["passed"], refused["rolled_back"], "error" in refused) == (False, False, True)
    assert not events(workspace, "restore.started")

    with pytest.raises(redoubt.CheckFailedError) as raised:
        sandbox.files.edit("a", "one", "two", verify="grep one a")
    assert raised.value.result.rolled_back
    bad = sandbox.call("macro.safe_edit", path="a", content="2", test_command="cat a; false")
    assert (bad["passed"], bad["rolled_back"], bad["test_output"]) == (False, True, "2")
    assert (workspace / "a").read_text() == "one"
    good = sandbox.call("macro.safe_edit", path="a", content="3", test_command="grep 3 a")
    assert (good["passed"], good["rolled_back"], "+3" in good["diff"]) == (True, False, True)
    assert sandbox.checkpoints()[0].id == good["checkpoint_id"]


@pytest.mark.filterwarnings("ignore::redoubt.SandboxWarning")
def test_what_others_wrote_is_not_rolled_back(sandbox, workspace, eventually):
    (workspace / "a").write_text("old")
    job = sandbox.start("until test -e /tmp/go; do sleep .01; done; echo > log; sleep 1000")
    wait = "touch /tmp/go; until test -s log; do sleep .01; done; false"
    with pytest.raises(redoubt.CheckFailedError) as raised:
        sandbox.files.write("a", "new", verify=wait)
    assert raised.value.result.restored_files == ["a"]
    assert f"job {job.id}: log" in raised.value.result.warnings[-1]
    assert ((workspace / "a").read_text(), (workspace / "log").exists()) == ("old", True)

    found = sandbox.run("touch b", verify="false").verification
    assert (found.escalated, (workspace / "b").exists()) == (True, True)
    assert f"job {job.id}" in found.not_rolled_back
    job.kill()
    job.wait()

    with sandbox.attempt("false") as attempt:
        other = threading.Thread(target=contextvars.Context().run, args=(sandbox.run, "touch c"))
        other.start()
        other.join()
    assert (attempt.rolled_back, (workspace / "c").exists()) == (False, True)

    def edit():
        eventually((workspace / "checking").exists)
        (workspace / "a").write_text("the editor's")

    editor = threading.Thread(target=edit)
    editor.start()
    wait = "touch checking; until grep -q editor a; do sleep .01; done; false"
    found = sandbox.run("true", verify=wait).verification
    editor.join()
    assert "a changed while the check ran" in found.warnings[0]
    sandbox.restore(found.saved)
    assert (workspace / "a").read_text() == "the editor's"


def test_a_checked_cell(sandbox):
    py = sandbox.python("named")
    py.run("rows = [1]")
    assert py.run("rows.append(2)", verify=Check(python="len(rows) == 2")).ok
    assert py.run("rows.clear()", verify=Check(python="rows")).verification.rolled_back
    with pytest.raises(redoubt.CellFailedError):
        py.run("rows.clear(); 1 / 0", verify="true", atomic=True, check=True)
    assert py.get("rows") == [1, 2]


def test_an_attempt_takes_back_files_memory_and_jobs(sandbox, workspace):
    py, other = sandbox.python(), sandbox.python("other")
    py.run("x = 1")
    other.run("import os; y = os.getpid()")
    with sandbox.attempt(verify="test -e a") as attempt:
        sandbox.run("touch a")
        py.run("x = 2")
    assert (attempt.passed, attempt.rolled_back) == (True, False)

    with sandbox.attempt(verify="test -e a") as attempt:
        sandbox.files.remove("a")
        py.run("x = 3")
        py.reset()
        sandbox.python("new").run("z = 1")
        job = sandbox.start("sleep 1000")
    assert (attempt.passed, attempt.rolled_back) == (False, True)
    assert (py.get("x"), (workspace / "a").exists(), job.wait().signal) == (2, True, 9)
    assert [s.name for s in sandbox.sessions()] == ["default", "other"]
    assert other.run("y == os.getpid()").value == "True"

    with pytest.raises(ZeroDivisionError), sandbox.attempt() as attempt:
        py.run("x = 4")
        py.set(y=1 / 0)
    assert (attempt.rolled_back, attempt.verification.outcome, py.get("x")) == (True, "skipped", 2)
    with pytest.raises(redoubt.InvalidError), sandbox.attempt(Check("true", retries=1)):
        sandbox.run("touch never")


def test_attempts_nest_up_to_the_limit(sandbox, workspace):
    def nest(depth):
        with sandbox.attempt("false" if depth == 3 else None):
            sandbox.run(f"touch {depth}")
            sandbox.python().run(f"deepest = {depth}")
            if depth < 5:
                return nest(depth + 1)
            with pytest.raises(redoubt.TooLargeError, match="5 deep"):
                sandbox.run("touch 6", verify="true")

    nest(1)
    assert sorted(p.name for p in workspace.iterdir()) == ["1", "2"]
    assert sandbox.python().get("deepest") == 2
    steps = events(workspace, "trace.step")
    assert [s["cvr_depth_exceeded"] for s in steps] == [True] + [False] * 5


def test_an_attempt_outlasts_retention(make_sandbox, workspace, home):
    (home / "policy.json").write_text('{"checkpoints": {"keepRuns": 1}}')
    sandbox = make_sandbox(policy=home / "policy.json")
    with sandbox.attempt("false") as attempt:
        for n in range(6):
            sandbox.files.write(str(n), "x")
    assert events(workspace, "history.pruned")
    assert (attempt.rolled_back, list(workspace.iterdir())) == (True, [])


def test_cancelling_rolls_back(workspace):
    async def until(name):
        while not (workspace / name).exists():
            await asyncio.sleep(0.01)

    async def attempt(sb):
        async with sb.attempt():
            await asyncio.gather(sb.run("touch a"), sb.run("touch started; sleep 1000"))

    async def main():
        async with redoubt.AsyncSandbox(workspace) as sb:
            slow = Check("touch started; sleep 1000", retries=3)
            for work in (attempt(sb), sb.run("touch a", verify=slow)):
                task = asyncio.ensure_future(work)
                await until("started")
                task.cancel()
                await asyncio.wait([task])
                assert not list(workspace.iterdir())
            with pytest.raises(redoubt.InvalidError, match="async with"), sb.attempt():
                pass

    asyncio.run(main())


def test_a_client_that_dies_in_an_attempt(start_script, workspace, eventually):
    script = start_script("""
import redoubt
with redoubt.Sandbox(".") as sb, sb.attempt():
    sb.run("touch a")
    sb.run("touch b; sleep 1000")
""")
    eventually((workspace / "b").exists)
    script.kill()
    eventually(lambda: events(workspace, "sandbox.closed"))
    assert not list(workspace.iterdir())
