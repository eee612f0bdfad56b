"""The file primitives reach what a command can, and say which rule stops them."""

import os
import subprocess

import pytest

import redoubt
from test_files import paths, sh


def test_what_is_hidden_is_denied_and_not_empty(make_sandbox, workspace, home):
    (workspace / ".env").write_text("KEY=dummy")
    (workspace / "vault").mkdir()
    (workspace / "vault/key").write_text("dummy")
    (workspace / "alias").symlink_to(".env")
    files = make_sandbox(hide=["vault"]).files
    for act in (files.read, files.read_bytes, lambda name: files.write(name, "x")):
        for name in (".env", "alias", "vault/../.env"):
            with pytest.raises(redoubt.DeniedError, match=r"(?s)\.env is hidden.*--unhide \.env"):
                act(name)
        for name in ("vault/key", "vault/deeper/key"):
            with pytest.raises(redoubt.DeniedError, match="--hide vault"):
                act(name)
    for act in (files.list, files.remove, lambda name: files.move(name, "elsewhere")):
        with pytest.raises(redoubt.DeniedError, match="--hide vault"):
            act("vault")
    assert paths(e for e in files.list(recursive=True) if e.denied) == [".env", "vault"]
    assert paths(files.download(".", home / "copy").skipped) == [".env", "vault"]
    assert os.listdir(home / "copy") == ["alias"]
    assert make_sandbox(unhide=[".env"]).files.read("alias") == "KEY=dummy"


def test_what_is_protected_stays_and_so_does_what_is_beside_it(make_sandbox, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    files, before = make_sandbox().files, sorted(workspace.rglob("*"))
    (workspace / "loose").write_text("x")
    for act in (
        lambda: files.write(".git/hooks/pre-commit", "x"),
        lambda: files.append(".git/config", "x"),
        lambda: files.mkdir(".git/hooks/a/b"),
        lambda: files.move("loose", ".git/config", overwrite=True),
        lambda: files.move(".git", "/tmp/git"),
        lambda: files.remove(".git", recursive=True),
    ):
        with pytest.raises(redoubt.DeniedError, match=r"--unprotect \.git/"):
            act()
    with pytest.raises(redoubt.InvalidError, match="workspace itself"):
        files.remove(".", recursive=True)
    files.remove("loose")
    assert sorted(workspace.rglob("*")) == before
    assert "[core]" in files.read(".git/config")
    make_sandbox(unprotect=[".git/hooks"]).files.write(".git/hooks/notes.sample", "x")


def test_what_is_not_granted_is_denied(make_sandbox, workspace, home):
    beyond = home / "beyond"
    beyond.mkdir()
    (beyond / "f").write_text("outside")
    (workspace / "link").symlink_to(beyond)
    files = make_sandbox().files
    for name in (beyond / "f", "link/f", "../beyond/f"):
        with pytest.raises(redoubt.DeniedError, match="--ro ~/beyond/f"):
            files.read(name)
    with pytest.raises(redoubt.NotFoundError):
        files.read("link/absent")
    assert not files.exists("link/f")
    files = make_sandbox(ro=[beyond]).files
    assert files.read("link/f") == "outside"
    for act in (files.remove, lambda n: files.write(n, ""), lambda n: files.move(n, "here")):
        with pytest.raises(redoubt.DeniedError, match="--rw ~/beyond/f"):
            act("link/f")
    assert os.listdir(workspace) == ["link"]
    make_sandbox(rw=[beyond]).files.write("link/f", "changed")
    assert (beyond / "f").read_text() == "changed"


def test_modes_hold_as_for_a_command(sandbox):
    sh(sandbox, "mkdir shut; echo x | tee shut/f ro > none; chmod 0 shut none; chmod 444 ro")
    files = sandbox.files
    for act, name in [(files.read, "none"), (files.read, "shut/f"), (files.list, "shut")]:
        assert sandbox.run(f"cat {name}").exit_code != 0
        with pytest.raises(redoubt.DeniedError, match="chmod"):
            act(name)
    with pytest.raises(redoubt.DeniedError, match="chmod"):
        files.write("ro", "y")
    assert files.read("ro") == "x\n"
    assert paths(e for e in files.list(recursive=True) if e.denied) == ["shut"]


@pytest.mark.parametrize(
    "name",
    ["/proc/1/maps", "/proc/2/maps", "/proc/self/exe", "/proc/thread-self/status", "/dev/stderr"],
)
def test_the_guest_is_out_of_reach(sandbox, workspace, name):
    (workspace / "link").symlink_to(name)
    for path in (name, "link"):
        with pytest.raises(redoubt.DeniedError, match="own process"):
            sandbox.files.read_bytes(path)
    assert "1" not in [entry.name for entry in sandbox.files.list("/proc")]


def test_pipes_and_devices_are_refused_at_once(sandbox, workspace):
    sh(sandbox, "mkfifo pipe; ln -s loop loop")
    files = sandbox.files
    for name in ("pipe", "/dev/zero", "loop", ".", "a\0b", ""):
        for act in (files.read, files.read_bytes, lambda n: files.append(n, "x")):
            with pytest.raises(redoubt.InvalidError):
                act(name)
    assert files.stat("pipe").kind == "fifo"
