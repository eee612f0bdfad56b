"""Checkpoints, diffs and restores in a lasting sandbox."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import redoubt


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_diff_restore_and_taking_the_restore_back(sandbox, workspace):
    sandbox.run("echo old > edited; echo doomed > deleted", check=True)
    before, saved = contents(workspace), sandbox.checkpoint("before")
    assert (saved.label, saved.files) == ("before", 2)
    assert not sandbox.diff()

    sandbox.run("echo new > edited; rm deleted; mkdir d; echo hi > d/added", check=True)
    after, diff = contents(workspace), sandbox.diff(saved)
    assert diff
    assert {(f.path, f.lines_added, f.lines_removed) for f in diff.files} >= {
        ("edited", 1, 1),
        ("deleted", 0, 1),
        ("d/added", 1, 0),
    }
    assert "-old\n+new\n" in diff.patch
    assert [f.path for f in sandbox.diff(saved, path="edited").files] == ["edited"]

    assert "edited" in sandbox.restore(saved, dry_run=True).files
    assert contents(workspace) == after
    restored = sandbox.restore(saved)
    assert contents(workspace) == before
    assert restored.restored_to == saved.id
    assert sandbox.diff(saved, restored.saved).patch == diff.patch
    sandbox.restore(restored.saved)
    assert contents(workspace) == after


def test_checkpoints_outlast_their_sandbox(make_sandbox, workspace):
    with make_sandbox() as first:
        made = []
        for label in ("one", "two"):
            first.files.write("a", label)
            made.append(first.checkpoint(label))
    second = make_sandbox()
    assert [c.id for c in second.checkpoints() if not c.auto] == [made[1].id, made[0].id]
    second.restore("one")
    assert (workspace / "a").read_text() == "one"


def test_restoring_some_paths(sandbox, workspace):
    sandbox.run("echo 1 > a; echo 1 > b")
    saved = sandbox.checkpoint()
    sandbox.run("echo 2 > a; echo 2 > b")
    with pytest.raises(redoubt.InvalidError):
        sandbox.restore(saved, paths=[])
    sandbox.restore(saved, paths="a")
    assert contents(workspace) == {"a": b"1\n", "b": b"2\n"}


def test_an_unknown_checkpoint_changes_nothing(sandbox, workspace):
    sandbox.checkpoint()
    sandbox.files.write("a", "kept")
    with pytest.raises(redoubt.NotFoundError):
        sandbox.restore("no such label")
    for missing in (None, ""):
        with pytest.raises(redoubt.InvalidError):
            sandbox.restore(missing)
    assert contents(workspace) == {"a": b"kept"}


def test_a_running_call_allows_a_checkpoint_and_refuses_a_restore(sandbox, workspace, eventually):
    empty = sandbox.checkpoint()
    with ThreadPoolExecutor(1) as pool:
        waits = "touch started; until [ -e /tmp/go ]; do sleep 0.02; done"
        running = pool.submit(sandbox.run, waits)
        try:
            eventually((workspace / "started").exists)
            assert sandbox.checkpoint().files == 1
            with pytest.raises(redoubt.ConflictError) as refused:
                sandbox.restore(empty)
            assert "force" in refused.value.hint
            assert (workspace / "started").exists()
            sandbox.restore(empty, force=True)
            assert contents(workspace) == {}
        finally:
            sandbox.run("touch /tmp/go")
        assert running.result().ok


def test_a_scratch_workspace_can_be_rewound_and_then_goes(make_sandbox):
    with make_sandbox(workspace=None) as sandbox:
        assert sandbox.scratch
        assert sandbox.run("pwd; ls -A").stdout == f"{sandbox.workspace}\n"
        saved = sandbox.checkpoint()
        sandbox.files.write("a", "x")
        sandbox.restore(saved)
        assert not sandbox.files.exists("a")
    assert not sandbox.workspace.exists()
