"""Which Python a sandbox gets, and what that lets it read."""

import os
import shutil
import sys

import pytest

import redoubt
from local_index import make_venv, wheel

WHO = "import sys; print(sys.prefix, sys.base_prefix, sys.version)"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def prefix_of(sb):
    """Returns sys.prefix, after checking that the shell and the session agree."""
    session = sb.python().run(WHO, check=True).stdout
    for name in ("python", "python3"):
        assert sb.run([name, "-c", WHO], check=True).stdout == session
    return session.split()[0]


def test_the_callers_python_is_the_default(make_sandbox, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    sb = make_sandbox()
    assert sb.interpreter == os.path.normpath(sys.executable)
    assert prefix_of(sb) == sys.prefix


@pytest.mark.parametrize(("name", "how"), [(".venv", "--symlinks"), ("venv", "--copies")])
def test_the_projects_environment_comes_first(make_sandbox, project, monkeypatch, name, how):
    make_venv(project / name, how, holding=[wheel("alpha", "1.0")])
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("VIRTUAL_ENV", "/somewhere/else")
    sb = make_sandbox(workspace=project)
    assert prefix_of(sb) == str(project / name)
    assert sb.run("echo $VIRTUAL_ENV").stdout == f"{project / name}\n"
    assert sb.python().run("import alpha; alpha.VERSION").value == "'1.0'"


def test_a_named_environment_is_readable_and_nothing_around_it(make_sandbox, project, tmp_path):
    make_venv(project / ".venv")
    make_venv(tmp_path / "other project/env")
    (tmp_path / "other project/secret").write_text("dummy")
    sb = make_sandbox(workspace=project, python=tmp_path / "other project/env")
    assert sb.run('ls "$VIRTUAL_ENV/.."').stdout == "env\n"
    assert sb.run('touch "$VIRTUAL_ENV/x"').exit_code != 0
    assert sb.python().run("import sys; print(sys.prefix)").stdout.endswith("other project/env\n")


def test_the_systems_python_does_not_reorder_path(make_sandbox, tmp_path, monkeypatch):
    if not os.path.exists("/usr/bin/python3"):
        pytest.skip("needs /usr/bin/python3")
    (tmp_path / "bin").mkdir()
    shutil.copy("/bin/echo", tmp_path / "bin/ls")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    sb = make_sandbox(python="/usr/bin/python3")
    assert prefix_of(sb) == "/usr"
    assert sb.run("command -v ls").stdout == f"{tmp_path}/bin/ls\n"


def test_a_name_that_is_no_python_is_refused(make_sandbox):
    with pytest.raises(redoubt.InvalidError, match=r"python9\.9.*no such file"):
        make_sandbox(python="python9.9")


def test_commands_run_without_any_python(make_sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setattr(sys, "executable", "")
    sb = make_sandbox()
    assert sb.interpreter is None
    assert sb.run(["/bin/echo", "hi"]).stdout == "hi\n"
    assert sb.run("echo hi").stdout == "hi\n"
    with pytest.raises(redoubt.UnsupportedError, match="no Python"):
        sb.install("alpha")


@pytest.mark.filterwarnings("ignore:.*is not used")
@pytest.mark.parametrize("forgery", ["link", "home", "folder"])
def test_a_forged_environment_opens_nothing(make_sandbox, project, tmp_path, forgery):
    private = tmp_path / "private"
    make_venv(private)
    (private / "secret").write_text("dummy")
    start = "mkdir -p .venv/bin; : > .venv/pyvenv.cfg;"
    forge = {
        "link": f"{start} ln -s {private}/bin/python .venv/bin",
        "home": f"{start} cp /bin/true .venv/bin/python; echo home={private}/bin >.venv/pyvenv.cfg",
        "folder": f"ln -s {private} .venv",
    }
    make_sandbox(workspace=project).run(forge[forgery], check=True)
    read = ["cat", f"{private}/secret"]
    assert make_sandbox(workspace=project).run(read).exit_code != 0
    assert make_sandbox(workspace=project, python=private).run(read).stdout == "dummy"


def test_the_policys_paths_come_after_the_sandboxs_own(make_sandbox, project):
    (project / "src").mkdir()
    (project / "src/mine.py").write_text("")
    sb = make_sandbox(workspace=project, env={"PYTHONPATH": "src", "PATH": "/usr/bin:/bin"})
    *ours, last = sb.run("printf %s $PYTHONPATH").stdout.split(":")
    assert {path.split("/")[1] for path in ours} == {".redoubt"}
    assert last == "src"
    assert prefix_of(sb) == sys.prefix
    sb.run("python -c 'import mine'", check=True)
