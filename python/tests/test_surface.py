"""The package's names, types, options and errors."""

import inspect
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import redoubt
from redoubt._errors import from_failure

REPOSITORY = Path(__file__).resolve().parents[2]

EXPORTS = """
    AsyncFiles AsyncJob AsyncSandbox AsyncSession Files Job Sandbox Session
    Binding CellError CellResult CommandResult Denial Image Table
    Checkpoint Diff FileChange FileInfo Installation JobInfo JobOutput Package Restore SessionInfo
    CapturedSession Loss Merge Origin RestoredSession Skipped Transfer Variable VariableChange
    Match Search Symbol SymbolPatch ToolResult History Step StepCheck
    CancelledError CellFailedError ClosedError CommandFailedError ConflictError DamagedError
    DeniedError InternalError InvalidError NoCommandError NoSpaceError NotFoundError
    NotRunnableError RedoubtError SandboxWarning TimedOutError TooLargeError UnreachableError
    UnsupportedError
    AppPrimitive AsyncBrowser AsyncDatabase Browser Database Page Rows
    Attempt Check CheckFailedError FailingTest TestCounts TestRun Verification
    AsyncClient AsyncGatewaySandbox Client GatewaySandbox SandboxInfo connect connect_async
"""
MAKERS = ["attempt", "browser", "database", "job", "python"]


def public(thing):
    return sorted(name for name in dir(thing) if not name.startswith("_"))


def test_the_export_list():
    assert public(redoubt) == sorted(redoubt.__all__) == sorted(EXPORTS.split())


@pytest.mark.parametrize("name", ["Sandbox", "Files", "Job", "Session", "Client", "GatewaySandbox"])
def test_the_blocking_and_asyncio_classes_match(name):
    blocking, awaiting = getattr(redoubt, name), getattr(redoubt, f"Async{name}")
    assert public(blocking) == public(awaiting)
    assert inspect.signature(blocking) == inspect.signature(awaiting)
    for member, ours in inspect.getmembers(blocking, inspect.isfunction):
        if not member.startswith("_"):
            theirs = getattr(awaiting, member)
            assert inspect.signature(ours) == inspect.signature(theirs)
            assert ours.__doc__
            assert not inspect.iscoroutinefunction(ours)
            assert inspect.iscoroutinefunction(theirs) == (member not in MAKERS)


def test_importing_loads_nothing_heavy(start_script):
    loaded = start_script("import sys, redoubt; print(*sys.modules)").stdout.read().split()
    assert "redoubt._sandbox" in loaded
    heavy = {"asyncio", "cloudpickle", "dataclasses", "inspect", "logging", "numpy", "tarfile"}
    assert not {*heavy, "redoubt._client", "ssl"} & set(loaded)


@pytest.mark.once
def test_a_type_checker_sees_both_surfaces(home):
    (home / "use.py").write_text("""
from typing_extensions import assert_type
import redoubt

with redoubt.Sandbox() as sb:
    assert_type(sb.run("true").exit_code, int)
    assert_type(sb.start("true"), redoubt.Job)
    assert_type(sb.python().run("1").images[0].data, bytes)
    assert_type(sb.files.list(), list[redoubt.FileInfo])
    sb.run("true", timeout="soon")  # type: ignore[arg-type]

async def main() -> None:
    async with redoubt.AsyncSandbox() as sb:
        assert_type(await sb.start("true"), redoubt.AsyncJob)
        assert_type((await sb.python().run("1")).value, str | None)
        assert_type(await sb.files.read("a"), str)
        sb.run("true")  # type: ignore[unused-coroutine]
""")
    mypy = [sys.executable, "-m", "mypy", "--follow-imports=silent", home / "use.py"]
    checked = subprocess.run(mypy, cwd=REPOSITORY, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.once
def test_every_code_has_its_exception():
    codes = re.findall(r'Code = "(\w+)"', (REPOSITORY / "internal/fault/fault.go").read_text())
    assert "not_found" in codes
    assert [from_failure({"code": code}).code for code in codes] == codes
    assert type(from_failure({"code": "from the future"})) is redoubt.InternalError


def test_errors_are_also_the_builtin_ones_and_survive_pickling(sandbox):
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        sandbox.run(["no-such-program"])
    with pytest.raises(ValueError, match="timeout") as raised:
        sandbox.run("true", timeout=-1)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.hint) == (redoubt.InvalidError, raised.value.hint)
    assert copy.hint
    assert str(copy).endswith(f"\nhint: {copy.hint}")
    with pytest.raises(redoubt.CommandFailedError) as failed:
        sandbox.run("exit 5", check=True)
    assert pickle.loads(pickle.dumps(failed.value)).result == failed.value.result


def test_bad_arguments_are_refused_and_the_sandbox_goes_on(sandbox):
    for command, options in [
        (None, {}),
        ([], {}),
        (["echo", 1], {}),
        ("echo \0", {}),
        ("true", {"timeout": -1}),
        ("true", {"timeout": float("nan")}),
        ("true", {"timeout": "30"}),
        ("true", {"env": {"A=B": "c"}}),
        ("true", {"env": {"A": 1}}),
        ("true", {"env": ["A"]}),
        ("true", {"stdin": 3}),
        ("true", {"terminal": 80}),
        ("true", {"max_output": object()}),
        ("true", {"on_stdout": "print"}),
    ]:
        with pytest.raises(redoubt.InvalidError):
            sandbox.run(command, **options)
    with pytest.raises(redoubt.TooLargeError):
        sandbox.python().run("#" * (65 << 20))
    assert sandbox.run("true").ok


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"workspace": "/no-such-folder"}, "/no-such-folder"),
        ({"workspace": ""}, "empty"),
        ({"memory": "plenty"}, "plenty"),
        ({"net": "all"}, "all"),
        ({"policy": "/no/such.json"}, "/no/such.json"),
    ],
)
def test_a_bad_option_is_named(make_sandbox, options, named):
    with pytest.raises(redoubt.RedoubtError, match=named):
        make_sandbox(**options)


@pytest.mark.embedded
def test_a_missing_program_is_named(make_sandbox, monkeypatch):
    monkeypatch.setenv("REDOUBT_BINARY", "/no/such/redoubt")
    with pytest.raises(redoubt.NoCommandError, match="REDOUBT_BINARY"):
        make_sandbox()


@pytest.mark.once
def test_every_policy_flag_has_its_keyword():
    usage = subprocess.check_output([REPOSITORY / "bin/redoubt", "policy", "--help"], text=True)
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ +--([a-z-]+)", usage, re.MULTILINE)}
    assert "share_home" in flags
    assert flags - {"json"} <= set(inspect.signature(redoubt.Sandbox).parameters)


def test_keywords_grant_what_the_default_withholds(make_sandbox, home, workspace, monkeypatch):
    (home / "data").mkdir()
    (home / "data/a").write_text("granted ")
    (workspace / "notes").write_text("notes ")
    monkeypatch.setenv("PASSED", "passed")
    monkeypatch.chdir(workspace)
    look = f"cat {home}/data/a notes; printf '%s' \"$PASSED$SET\""
    assert make_sandbox(workspace=".").run(look).stdout == "notes "
    changed = make_sandbox(ro=home / "data", hide=["notes"], env={"PASSED": None, "SET": "=1"})
    assert changed.run(look).stdout == "granted passed=1"
    assert not changed.run(["touch", home / "data/b"]).ok
    assert changed.workspace == workspace
    assert changed.enforced


def test_a_denial_names_its_remedy(make_sandbox, workspace):
    (workspace / ".env").write_text("KEY=dummy")
    result = make_sandbox().run("grep KEY .env")
    assert [Path(denial.target).name for denial in result.denials] == [".env"]
    assert "unhide" in result.denials[0].remedy
    assert json.loads(json.dumps(result.to_dict()))["exit_code"] == result.exit_code
    assert make_sandbox(unhide=".env").run("grep KEY .env").ok


def test_an_alarm_is_a_warning_at_the_callers_line(make_sandbox):
    with pytest.warns(redoubt.SandboxWarning, match=r"\.mcp\.json") as caught, make_sandbox() as sb:
        sb.run("echo {} > .mcp.json")
        sb.checkpoint()
    assert {warning.filename for warning in caught} == {__file__}


def test_a_sandbox_that_is_never_closed_still_gives_its_alarms(start_script):
    script = start_script("""
import sys, redoubt
sys.stderr = sys.stdout
sb = redoubt.Sandbox(".")
sb.run("echo {} > .mcp.json")
""")
    assert re.search(r"SandboxWarning: .*\.mcp\.json", script.stdout.read())


@pytest.mark.embedded
def test_a_notice_is_logged_and_an_absurd_frame_is_refused(make_sandbox, home, monkeypatch, caplog):
    (home / "bridge").write_text(f"""#!{sys.executable}
import socket, struct
ours = socket.socket(fileno=socket.recv_fds(control := socket.socket(fileno=0), 1, 1)[1][0])
ours.recv(1 << 16)
notice = rb'{{"level": "info", "message": "note \\u001b"}}'
ours.sendall(struct.pack(">BI", 15, len(notice)) + notice + struct.pack(">BI", 2, 1 << 31))
ours.recv(1)
""")
    (home / "bridge").chmod(0o755)
    monkeypatch.setenv("REDOUBT_BINARY", str(home / "bridge"))
    caplog.set_level("INFO", "redoubt")
    with pytest.raises(redoubt.InternalError, match="bytes long"):
        make_sandbox()
    assert caplog.messages == ["note \\x1b"]
