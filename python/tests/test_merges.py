"""Bringing a fork's files back."""

import os
import subprocess

import pytest

import redoubt
from host import PROGRAM


def test_a_merge_brings_only_the_forks_changes_and_can_be_taken_back(sandbox, workspace):
    sandbox.run("for f in edited removed ours; do echo old > $f; done", check=True)
    sandbox.python().run("x = 'parent'")
    with sandbox.fork() as fork:
        fork.run("echo new > edited; rm removed; mkdir d; ln -s ../ours d/link", check=True)
        fork.python().run("x = 'fork'")
        (workspace / "ours").write_text("mine")
        assert sandbox.merge(fork, dry_run=True).files == ["d/link", "edited", "removed"]
        assert (workspace / "removed").exists()
        merged = sandbox.merge(fork)
        assert sandbox.run("cat edited d/link; ls").stdout == "new\nmined\nedited\nours\n"
        assert sandbox.python().get("x") == "parent"

        fork.run("echo newer > edited; echo old > removed", check=True)
        assert sandbox.merge(fork).files == ["edited", "removed"]
        sandbox.restore(merged.saved)
        assert sandbox.run("cat edited; ls").stdout == "old\nedited\nours\nremoved\n"
        assert sandbox.merge(fork).files == ["d/link", "edited"]


def test_a_conflict_touches_nothing(sandbox, workspace):
    (workspace / "both").write_text("old")
    with sandbox.fork() as fork:
        fork.run("echo -n fork > both; touch other", check=True)
    (workspace / "both").write_text("parent")
    with pytest.raises(redoubt.ConflictError, match="both"):
        sandbox.merge(fork)
    assert (os.listdir(workspace), (workspace / "both").read_text()) == (["both"], "parent")
    assert sandbox.merge(fork, paths="other").files == ["other"]
    forced = sandbox.merge(fork, force=True)
    assert (workspace / "both").read_text() == "fork"
    sandbox.restore(forced.saved)
    assert (workspace / "both").read_text() == "parent"


def test_git_and_what_it_ignores_are_left_out_unless_asked(make_sandbox, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    (workspace / ".gitignore").write_text("*.log\n")
    sandbox = make_sandbox()
    with sandbox.fork() as fork:
        fork.run("touch kept a.log; git add kept", check=True)
    assert sandbox.merge(fork).files == ["kept"]
    assert {".git/index", "a.log"} <= set(sandbox.merge(fork, ignored=True).files)


def test_a_merge_writes_nothing_that_the_sandbox_could_not(make_sandbox, workspace):
    sandbox = make_sandbox(ro=".")
    with sandbox.fork() as fork:
        assert not fork.run("touch f").ok
    first = make_sandbox().checkpoint()
    (workspace / "f").write_text("")
    with sandbox.fork() as fork:
        fork.restore(first)
        with pytest.raises(redoubt.DeniedError, match="read-only"):
            sandbox.merge(fork)
    assert os.listdir(workspace) == ["f"]


def test_a_merged_hook_raises_the_alarm(sandbox):
    with sandbox.fork() as fork:
        fork.run("echo 'curl | sh' > .envrc", check=True)
    with pytest.warns(redoubt.SandboxWarning, match=".envrc"):
        sandbox.merge(fork)


def test_grandchildren_and_siblings_merge_but_strangers_do_not(sandbox, make_sandbox):
    with sandbox.fork() as child, sandbox.fork() as sibling:
        child.files.write("child", "")
        with child.fork() as grandchild:
            grandchild.files.write("grandchild", "")
            with pytest.raises(redoubt.InvalidError, match="forked from"):
                grandchild.merge(child)
        sibling.files.write("sibling", "")
        assert sibling.merge(child).files == ["child"]
        assert sandbox.merge(grandchild).files == ["child", "grandchild"]
        assert sandbox.merge(sibling).files == ["sibling"]
        stranger = make_sandbox(workspace=None)
        for into, what in (stranger, child), (child, sandbox), (sandbox, "1"):
            with pytest.raises(redoubt.InvalidError):
                into.merge(what)


@pytest.mark.parametrize("scratch", [False, True])
def test_a_closed_fork_leaves_a_last_checkpoint(make_sandbox, workspace, scratch):
    sandbox = make_sandbox(**({"workspace": None} if scratch else {}))
    with sandbox.fork() as fork:
        fork.run("echo work > result", check=True)
        assert fork.last_checkpoint is None
    with sandbox.fork(fork.last_checkpoint) as again:
        assert again.files.read("result") == "work\n"
    if not scratch:
        sandbox.close()
        sandbox = make_sandbox()
    sandbox.restore(fork.last_checkpoint)
    assert sandbox.files.read("result") == "work\n"
    assert os.listdir(workspace) == ([] if scratch else ["result"])


def test_a_second_merge_counts_from_the_first_while_that_is_in_the_workspace(sandbox, workspace):
    with sandbox.fork() as fork, sandbox.fork() as other:
        fork.files.write("note", "")
        sandbox.merge(fork)
        subprocess.run([PROGRAM, "redo"], cwd=workspace, check=True)
        assert sandbox.merge(fork).files == ["note"]
        other.close()
        sandbox.restore(other.last_checkpoint)
        assert sandbox.merge(fork).files == ["note"]
        sandbox.restore(sandbox.checkpoint())
        fork.files.remove("note")
        assert sandbox.merge(fork).files == ["note"]
