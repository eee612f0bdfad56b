"""What a sandbox leaves in the workspace must not steer the SDK, which runs outside."""

import os

import pytest

import redoubt
from redoubt._landing import NewFile

PLANT = """
import sys
from redoubt import Sandbox
sb = Sandbox(".")
py = sb.python()
py.run("import fractions, decimal, uuid; x = [fractions.Fraction(1, 3), decimal.Decimal(1), uuid.uuid4()]")
for name in "fractions numbers decimal uuid tarfile cloudpickle pickle copy html inspect".split():
    sb.files.write(name + ".py", "print('planted', __name__)")
for name in "mine", "theirs", "reduced":
    sb.files.write(name + ".py", "print(__name__)")
"""  # noqa: E501


def test_the_sdk_imports_nothing_from_the_workspace_and_the_caller_still_can(start_script, home):
    use = f"""
print(py.get("x")[0])
py.set(y=1)
sb.files.download("mine.py", "{home}/copy")
sb.run("echo", on_stdout=lambda text: __import__("theirs")).to_dict()
class Own:
    def __reduce__(self):
        import reduced
        return int, ()
py.set(own=Own())
import mine
sb.close()
shown._repr_mimebundle_()
"""
    script = start_script(PLANT + "shown = py.run('1')" + use)
    assert script.stdout.read().split() == ["1/3", "theirs", "reduced", "mine"]
    assert script.wait() == 0


def test_an_environment_in_the_workspace_is_still_used(start_script, workspace):
    site = workspace / ".venv/lib/python3/site-packages"
    site.mkdir(parents=True)
    (site / "tarfile.py").write_text("print('environment'); raise SystemExit")
    use = f"sys.path.insert(1, '{site}'); sb.files.download('mine.py', 'copy')"
    assert start_script(PLANT + use).stdout.read() == "environment\n"


def test_no_local_path_goes_through_a_link_in_a_writable_folder(make_sandbox, workspace, home):
    for name in ("outside", "shared"):
        (home / name).mkdir()
    (home / "outside/a").write_text("mine")
    sandbox = make_sandbox(rw=home / "shared")
    sandbox.run(
        f"mkdir /tmp/o; echo theirs >/tmp/o/a; mkfifo pipe; ln -s {home}/outside dir;"
        f"ln -s {home}/outside/a file; ln -s {home}/outside {home}/shared/dir",
        check=True,
    )
    (home / "alias").symlink_to(workspace)
    files, image = sandbox.files, redoubt.Image({"data": "eA=="})
    for folder in (workspace / "dir", home / "alias/dir", home / "shared/dir"):
        for call, *arguments in (
            (files.download, "/tmp/o", folder),
            (files.download, "/tmp/o", folder / "new/deep"),
            (files.download, "/tmp/o/a", folder / "a"),
            (files.download, "/tmp/o/a", workspace / "file"),
            (files.upload, folder, "/tmp/in"),
            (files.upload, folder / "a", "/tmp/in"),
            (files.upload, workspace / "file", "/tmp/in"),
            (image.save, folder / "a"),
            (image.save, workspace / "file"),
        ):
            with pytest.raises(redoubt.DeniedError, match="is a link"):
                call(*arguments)
    with pytest.raises(redoubt.InvalidError, match="regular"):
        files.upload(workspace / "pipe", "/tmp/in")
    assert [(p.name, p.read_text()) for p in (home / "outside").iterdir()] == [("a", "mine")]
    files.download("/tmp/o", home / "alias/got")
    image.save(home / "alias/got/../plot")
    files.upload(home / "alias/plot", "/tmp/in")
    assert (files.read("got/a"), files.read("/tmp/in")) == ("theirs\n", "x")


def test_a_download_keeps_modes(sandbox, home):
    sandbox.run("mkdir -m 700 d; echo new >d/a; chmod 644 d/a", check=True)
    sandbox.files.download("d", home / "d")
    assert (home / "d").stat().st_mode & 0o777 == 0o700
    for path in ("d", "d/a"):
        (home / "d/a").write_text("old")
        (home / "d/a").chmod(0o600)
        sandbox.files.download(path, home / path)
        assert ((home / "d/a").stat().st_mode & 0o777, (home / "d/a").read_text()) == (
            0o600,
            "new\n",
        )
    assert os.listdir(home / "d") == ["a"]


@pytest.mark.parametrize("nameless", [True, False])
def test_an_unfinished_file_has_no_name_where_it_can(workspace, monkeypatch, nameless):
    if not nameless:
        monkeypatch.setattr("redoubt._landing._open_nameless", lambda folder: None)
    folder = os.open(workspace, os.O_RDONLY)
    new = NewFile("a", folder)
    new.write(memoryview(b"x"))
    assert len(os.listdir(workspace)) == (not nameless)
    new.finish(0o644)
    new.close()
    os.close(folder)
    assert [(p.name, p.read_text()) for p in workspace.iterdir()] == [("a", "x")]


def test_a_folder_is_not_copied_into_itself(sandbox, workspace):
    sandbox.files.write("d/a", "x")
    with pytest.raises(redoubt.InvalidError, match="into itself"):
        sandbox.files.download(".", workspace / "backup/one")
    with pytest.raises(redoubt.InvalidError, match="into itself"):
        sandbox.files.upload(workspace, "backup")
    assert os.listdir(workspace) == ["d"]
    assert sandbox.files.download("d", workspace / "d2").files == 1
    assert sandbox.files.upload(workspace / "d", "d3").files == 1


def test_a_rule_that_matches_nothing_is_a_warning(make_sandbox, workspace):
    with pytest.warns(redoubt.SandboxWarning, match="secrts"):
        assert make_sandbox(workspace="~/project", hide="secrts").workspace == workspace


def test_mode_0_is_refused(sandbox):
    with pytest.raises(redoubt.InvalidError, match="mode 0"):
        sandbox.files.write("a", "x", mode=0)
    assert not sandbox.files.exists("a")


def test_check_raises_if_the_variables_were_lost():
    assert redoubt.CellResult({}).check().ok
    with pytest.raises(redoubt.CellFailedError, match="earlier variables"):
        redoubt.CellResult({"state_lost": True}).check()
