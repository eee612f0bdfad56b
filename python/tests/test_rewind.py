"""Restores and diffs of files and memory together."""

import asyncio
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import redoubt
from host import PROGRAM

WAITS = """
import os, time
open("/tmp/started", "w").close()
while not os.path.exists("/tmp/go"): time.sleep(0.01)
"""


def sources(restored):
    return {session.name: session.source for session in restored.sessions}


def changes(diff):
    return {(v.session, v.name): v.status for v in diff.variables}


def test_every_session_goes_backward_and_forward_with_the_files(sandbox):
    one, two, made = sandbox.python(), sandbox.python("two"), []
    for n in range(3):
        one.run(f"x = [{n}]; open('f', 'w').write('{n}')", check=True)
        two.run(f"y = {n}", check=True)
        made.append(sandbox.checkpoint(full=n == 1))
    assert [(s.name, s.captured) for s in made[0].sessions] == [("default", True), ("two", True)]
    assert sandbox.checkpoints() == made[::-1]

    for n in (0, 2, 1, 1, 0):
        restored = sandbox.restore(made[n])
        assert sources(restored) == {"default": "live", "two": "live"}
        assert (one.get("x"), two.get("y"), sandbox.files.read("f")) == ([n], n, str(n))
        one.run("x.append('later')", check=True)

    sandbox.python("new").run("z = 1")
    restored = sandbox.restore(made[2])
    assert sources(restored)["new"] == "ended"
    assert "new" not in [session.name for session in sandbox.sessions()]
    assert restored.warnings == []
    assert sources(sandbox.restore(restored.saved))["new"] == "live"
    assert (one.get("x"), sandbox.python("new").get("z")) == ([0, "later"], 1)

    for narrowed in ({"dry_run": True}, {"paths": "f"}):
        assert sandbox.restore(made[2], **narrowed).sessions == []
        assert one.get("x") == [0, "later"]
    assert sandbox.files.read("f") == "2"


def test_a_later_session_writes_nothing_after_the_restore(sandbox):
    empty = sandbox.checkpoint()
    sandbox.python().run("""
import threading
def scribble():
    while True: open("f", "w").close()
threading.Thread(target=scribble).start()
""")
    assert sources(sandbox.restore(empty)) == {"default": "ended"}
    assert (sandbox.files.exists("f"), sandbox.sessions()) == (False, [])


def test_a_restore_without_memory_says_so_and_leaves_the_session(make_sandbox, workspace):
    with make_sandbox() as first:
        first.python().run("x = 'first'; open('f', 'w').write(x)", check=True)
        gone = first.checkpoint()
    files_only = subprocess.check_output([PROGRAM, "checkpoint"], cwd=workspace, text=True).strip()

    second = make_sandbox()
    for target, why in ((gone, "not durable"), (files_only, "only files")):
        second.python().run("x = 'second'; open('f', 'w').write(x)", check=True)
        assert [loss.name for loss in second.diff(target).uncompared] == ["default"]
        restored = second.restore(target)
        assert sources(restored) == {"default": "none"}
        assert why in restored.sessions[0].why
        assert any(why in warning for warning in restored.warnings)
        assert (second.files.read("f"), second.python().get("x")) == ("first", "second")


def test_a_busy_session_is_not_captured_and_force_ends_its_cell(sandbox, eventually):
    busy, idle = sandbox.python("busy"), sandbox.python("idle")
    busy.run("x = 1")
    idle.run("x = 1")
    quiet = sandbox.checkpoint()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(busy.run, "x = 2" + WAITS)
        eventually(lambda: sandbox.files.exists("/tmp/started"))
        partial = sandbox.checkpoint()
        assert [(s.name, s.captured) for s in partial.sessions] == [("busy", False), ("idle", True)]
        assert partial.sessions[0].why
        with pytest.raises(redoubt.ConflictError):
            sandbox.restore(quiet)
        forced = sandbox.restore(quiet, force=True)
        assert not running.result().ok
    assert any('cannot bring session "busy" back' in warning for warning in forced.warnings)
    assert busy.get("x") == 1
    assert sources(sandbox.restore(partial)) == {"busy": "none", "idle": "live"}


def test_parked_memory_goes_with_its_checkpoint(sandbox, workspace, eventually):
    py = sandbox.python()
    py.run("import os; x = 1")

    def processes():
        return int(py.run("sum(name.isdigit() for name in os.listdir('/proc'))").value)

    dropped = sandbox.checkpoint()
    with_one = processes()
    kept = sandbox.checkpoint()
    with_two = processes()
    assert with_two > with_one
    subprocess.run([PROGRAM, "gc", "--drop", dropped.id], cwd=workspace, check=True)
    sandbox.checkpoint()
    eventually(lambda: processes() == with_two)
    assert sources(sandbox.restore(kept)) == {"default": "live"}


@pytest.mark.once
def test_one_diff_has_files_and_variables(sandbox):
    py = sandbox.python()
    py.run(
        """
import pandas as pd
df = pd.DataFrame({"a": [1, 2, 3], "b": 0})
edited, same, n, doomed = df.copy(), df.copy(), 1, "x"
""",
        check=True,
    )
    before = sandbox.checkpoint()
    assert not sandbox.diff()
    assert repr(sandbox.diff()) == "no changes"

    py.run(
        """
df = df.drop(columns="b").assign(**{"<c>\\x1b": 1})[:2]
edited.iloc[1, 1] = 7
same, n = same.copy(), 2
del doomed
""",
        check=True,
    )
    sandbox.python("other").run("new = []")
    assert sandbox.diff()
    sandbox.files.write("<f>", "<script>\n")
    diff = sandbox.diff(before)
    assert changes(diff) == {
        ("default", "df"): "changed",
        ("default", "doomed"): "removed",
        ("default", "edited"): "changed",
        ("default", "n"): "changed",
        ("other", "new"): "added",
    }
    df = diff.variables[0]
    assert (df.before.shape, df.before.columns) == ((3, 2), ["a", "b"])
    assert (df.after.shape, df.after.columns) == ((2, 2), ["a", "<c>\x1b"])
    assert changes(sandbox.diff(before, sandbox.checkpoint())) == changes(diff)
    assert sandbox.diff(before, path="<f>").variables == []

    shown, markup = str(diff), diff._repr_mimebundle_()["text/html"]
    assert "added     <f>  +1" in shown
    assert "(3, 2) -> " in shown
    assert "columns -b, +<c>\\x1b" in shown
    assert "1 -> 2" in shown
    assert "+&lt;script&gt;" in markup
    assert not any(live in markup for live in ("<script>", "<f>", "<c>", "\x1b"))


@pytest.mark.once
def test_the_patch_is_whole_and_leaves_out_what_git_ignores(sandbox, workspace, home):
    sandbox.run("git init -q; echo '*.log' > .gitignore; echo old > text", check=True)
    before, copy = sandbox.checkpoint(), home / "copy"
    shutil.copytree(workspace, copy)
    sandbox.run(
        r"seq 800000 > long; printf '\0\377' > binary; printf 'caf\351\n' > text;"
        "echo noise > a.log; git add text",
        check=True,
    )
    diff = sandbox.diff(before)
    assert len(diff.patch_bytes) > 5 << 20
    assert not diff.truncated
    subprocess.run(["git", "apply"], input=diff.patch_bytes, cwd=copy, check=True)
    for name in ("long", "binary", "text"):
        assert (copy / name).read_bytes() == (workspace / name).read_bytes()
    assert not (copy / "a.log").exists()
    assert "+noise" in sandbox.diff(before, path="a.log", ignored=True).patch


def test_with_asyncio(workspace):
    async def main():
        async with redoubt.AsyncSandbox(workspace) as sb:
            py = sb.python()
            await py.run("x = 1")
            saved = await sb.checkpoint(durable=True)
            assert (await py.run("x = 2; 1 / 0", atomic=True)).rolled_back
            await py.run("x += 2")
            assert (await sb.diff()).variables[0].after.value == "3"
            await sb.restore(saved)
            assert await py.get("x") == 1

    asyncio.run(main())
