"""Each way to install the package, for real, and used outside the clone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.once, pytest.mark.timeout(900)]

REPOSITORY = Path(__file__).resolve().parents[2]

# Taken before any test hides them: Go, its caches, and pip's index.
BUILDING = dict(os.environ)

USE = """
import redoubt, sys
assert redoubt.__file__.startswith(sys.prefix)
with redoubt.Sandbox() as sb:
    py = sb.python()
    py.set(double=lambda x: 2 * x)
    print(sb.run("printf ran").stdout, py.run("double(21)").value)
"""

USE_REPL_BOX = """
import repl_box
with repl_box.start(double=lambda x: 2 * x) as repl:
    repl.send("y = double(21)")
    print(repl.get("y"))
"""


def run(*command, env=BUILDING, cwd=None):
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def without_go(home):
    (home / "empty").mkdir()
    return {**BUILDING, "PATH": str(home / "empty")}


def pip_install(home, *what):
    """Returns the command that installs into a new environment."""
    run(sys.executable, "-m", "venv", "--without-pip", home / "venv")
    return [sys.executable, "-m", "pip", "--python", home / "venv/bin/python", "install", *what]


def check_installation(home, workspace):
    programs = home / "venv/bin"
    env = {name: value for name, value in os.environ.items() if name != "REDOUBT_BINARY"}
    for name in ("redoubt", "redoubtd"):
        assert (programs / name).read_bytes()[:4] == b"\x7fELF"
    assert list(home.glob("venv/lib/*/site-packages/redoubt/py.typed"))
    assert run(programs / "python", "-c", USE, env=env, cwd=workspace) == "ran 42\n"
    assert run(programs / "redoubt", "run", "--", "echo", "hi", env=env, cwd=workspace) == "hi\n"


def test_from_the_folders_with_the_replaced_tools(home, workspace, monkeypatch):
    run(*pip_install(home, "./python", "./python-compat"), cwd=REPOSITORY)
    check_installation(home, workspace)

    def said(*command):
        env = {name: value for name, value in os.environ.items() if name != "REDOUBT_BINARY"}
        return run(home / "venv/bin" / command[0], *command[1:], env=env, cwd=workspace)

    (home / "venv/bin/linked").symlink_to("srt")
    assert said("srt", "echo $SANDBOX_RUNTIME") == said("linked", "echo", "1") == "1\n"
    assert said("bubbleproc", "--", "hostname") == "sandbox\n"
    assert said("python", "-c", "import bubbleproc; bubbleproc.run('hostname')") == "sandbox\n"
    assert "sandbox" in said("pb", "--help")

    monkeypatch.delenv("REDOUBT_BINARY", raising=False)
    monkeypatch.setenv("REPL_BOX_SOCKET", str(home / "repl.sock"))
    assert said("python", "-c", USE_REPL_BOX) == "42\n"
    command = [home / "venv/bin/repl-box"]
    with subprocess.Popen(command, cwd=workspace, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("listening" in line for line in server.stderr)
            prefix = said("repl-box-client", "import sys; print(sys.prefix)")
            assert prefix == f"{home / 'venv'}\n"
        finally:
            server.terminate()


def test_from_a_wheel_made_from_the_source_distribution_without_go(home, workspace, without_go):
    run(sys.executable, "-m", "build", "--outdir", home / "dist", REPOSITORY / "python")
    (wheel,) = home.glob("dist/redoubt_sandbox-*-py3-none-manylinux*.whl")
    run(*pip_install(home, wheel), env=without_go)
    check_installation(home, workspace)
    assert list(home.glob("venv/lib/*/site-packages/redoubt/app.py"))


def test_from_git(home, workspace):
    # A repository of its own, so that what is tested is the working tree, committed or not.
    clone = home / "clone"
    unwanted = shutil.ignore_patterns(".git", ".cache", "bin", "dist")
    shutil.copytree(REPOSITORY, clone, ignore=unwanted)
    git = ["git", "-C", clone, "-c", "user.name=T", "-c", "user.email=t@example.com"]
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *step, env=os.environ)
    run(*pip_install(home, f"git+file://{clone}#subdirectory=python"))
    shutil.rmtree(clone)
    check_installation(home, workspace)


def test_building_without_go_says_so(home, without_go):
    command = pip_install(home, REPOSITORY / "python")
    failed = subprocess.run(command, env=without_go, capture_output=True, text=True)
    assert failed.returncode != 0
    assert "needs Go 1.26" in failed.stderr
    assert "Traceback" not in failed.stderr


def test_a_release_has_its_version_and_works_unpacked(home, workspace, without_go):
    arch = run("go", "env", "GOHOSTARCH").strip()
    env = {**BUILDING, "DIST": str(home / "dist"), "PYTHON": sys.executable}
    run(REPOSITORY / "packaging/dist", f"linux/{arch}", env=env)
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=home / "dist")
    assert checked.count(": OK") == 3 == len(list((home / "dist").iterdir())) - 1

    (archive,) = home.glob("dist/*.tar.gz")
    run("tar", "-xf", archive, cwd=home)
    root = home / archive.name.removesuffix(".tar.gz")
    for name in ("redoubt.apparmor", "redoubt.service", "completions/_redoubt", "docs/api.md"):
        assert "redoubt" in (root / name).read_text()
    assert (root / "deploy/sandbox.Dockerfile").exists()
    notices = (root / "NOTICES").read_text()
    built = [line.split() for line in run("go", "version", "-m", root / "bin").splitlines()]
    modules = {f"{words[1]}@{words[2]}" for words in built if words[0] == "dep"}
    assert modules and [module for module in modules if f"== {module}: " not in notices] == []
    program = root / "bin/redoubt"
    assert run(program, "run", "--", "echo", "hi", env=dict(os.environ), cwd=workspace) == "hi\n"
    commit = run("git", "rev-parse", "--short", "HEAD", cwd=REPOSITORY).strip()
    version = run(program, "--version")
    assert f"{root.name.split('-')[1]}+{commit}" in version

    run(*pip_install(home, *home.glob("dist/*.whl")), env=without_go)
    check_installation(home, workspace)
    assert run(home / "venv/bin/redoubt", "--version") == version
    (installed,) = home.glob("venv/lib/*/site-packages/redoubt_sandbox-*/*/NOTICES")
    assert installed.read_text() == notices
