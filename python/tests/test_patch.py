"""A diff's patch is whole, applies with git, and leaves out what git would."""

import shutil
import subprocess

import pytest


def sh(folder, script, stdin=None):
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, input=stdin, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def applied(diff, copy):
    """Applies the patch to a repository, and returns the paths in it."""
    listed = sh(copy, "git apply --numstat", diff.patch_bytes).splitlines()
    sh(copy, "git apply", diff.patch_bytes)
    return sorted(line.split("\t")[2] for line in listed)


def test_what_git_ignores_is_listed_and_is_in_the_patch_only_if_asked(
    make_sandbox, workspace, home
):
    sh(
        workspace,
        """git init -q; git init -q lib; mkdir build src
        printf 'build/\\n*.log\\n!keep.log\\n' >.gitignore
        echo /local >src/.gitignore; echo notes >>.git/info/exclude
        for f in build/tracked build/old src/a tracked.log; do echo 1 >$f; done
        git add -f build/tracked tracked.log src""",
    )
    copies = [shutil.copytree(workspace, home / name) for name in ("plain", "all")]
    sandbox = make_sandbox()
    before = sandbox.checkpoint()
    shown = ["build/tracked", "keep.log", "lib/own.log", "local", "src/a", "tracked.log"]
    ignored = ["build/keep.log", "new.log", "notes", "src/local"]
    sandbox.run(
        f"for f in {' '.join(shown + ignored)}; do echo 2 >$f; done; rm build/old; git add src/a",
        check=True,
    )
    everything = sorted([*shown, *ignored, "build/old"])

    diff = sandbox.diff(before)
    assert {f.path for f in diff.files} >= {*everything, ".git/index"}
    assert applied(diff, copies[0]) == shown
    assert applied(sandbox.diff(before, ignored=True), copies[1]) == everything


def test_it_holds_nothing_that_git_would_refuse(make_sandbox, workspace, home):
    sh(workspace, "git init -q; git init -q ../copy")
    sandbox = make_sandbox()
    before = sandbox.checkpoint()
    sandbox.run(r"mkdir empty .GIT; touch .git/new .GIT/a git~1 '.git. ' 'a\.git'", check=True)
    diff = sandbox.diff(before)
    assert diff.patch == ""
    assert {"empty", ".GIT/a", "git~1"} <= {f.path for f in diff.files if f.note}
    sandbox.run("touch .gitkeep git~2", check=True)
    assert applied(sandbox.diff(before), home / "copy") == [".gitkeep", "git~2"]


@pytest.mark.once
def test_binary_and_large_files_are_in_it(make_sandbox, workspace, home):
    sh(
        workspace,
        "git init -q; printf 'a\\0b' >binary; printf 'caf\\351\\n' >latin; ln -s binary link",
    )
    copy = shutil.copytree(workspace, home / "copy", symlinks=True)
    sandbox = make_sandbox()
    before = sandbox.checkpoint()
    sandbox.run(
        "head -c 5M /dev/urandom >binary; echo more >>latin; ln -sf latin link;"
        "truncate -s 65M large; echo end >>large",
        check=True,
    )
    assert applied(sandbox.diff(before), copy) == ["binary", "large", "latin", "link"]
    sh(home, "diff -r --no-dereference project copy")
