"""What a merge makes of a fork that has been closed."""

import os

import pytest

import redoubt


def test_a_fork_that_was_never_saved_ends_as_it_began(make_sandbox, workspace, home):
    (home / "policy.json").write_text('{"checkpoints": {"maxFiles": 5}}')
    sandbox = make_sandbox(policy=home / "policy.json", auto_checkpoint=False)
    sandbox.fork().close()
    (workspace / "newer than the first fork").write_text("")
    fork = sandbox.fork()
    fork.run("touch 1 2 3 4 5 6", check=True)
    with pytest.warns(redoubt.SandboxWarning, match="earlier one"):
        fork.close()
    assert sandbox.merge(fork).files == []
    assert os.listdir(workspace) == ["newer than the first fork"]


def test_a_second_merge_counts_from_the_first_after_the_fork_has_closed(sandbox, workspace):
    with sandbox.fork() as fork:
        fork.run("echo draft > report; touch notes unwanted", check=True)
        sandbox.merge(fork)
        sandbox.files.remove("unwanted")
        fork.run("echo final > report; rm notes", check=True)
    assert sandbox.merge(fork).files == ["notes", "report"]
    assert (os.listdir(workspace), (workspace / "report").read_text()) == (["report"], "final\n")
