"""Gives each test a scratch machine: its own HOME and state, and real sandboxes.

The tests use the SDK in ../src and the program that `make build` wrote, or $REDOUBT_BINARY.
With --gateway, a gateway runs each Sandbox, but for those of tests that are marked `embedded`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parent.parent / "src"
sys.path.insert(0, str(SOURCE))

import gateways  # noqa: E402
import host  # noqa: E402
import redoubt  # noqa: E402

SETTINGS = [f"REDOUBT_{name}" for name in ("HOME", "GATEWAY", "TOKEN", "CA")]


def pytest_addoption(parser):
    parser.addoption("--gateway", action="store_true", help="open sandboxes through a gateway")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, a test whose tool is missing fails."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """A scratch HOME, which holds Redoubt's state in its usual place."""
    root = Path(tempfile.mkdtemp(prefix="redoubt-test-")).resolve()
    home = root / "home"
    home.mkdir()
    for name in list(os.environ):
        if name.startswith("XDG_") or name in (*SETTINGS, "VIRTUAL_ENV", "PYTHONPATH"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("LANG", "C.UTF-8")
    yield home

    def removed():
        """The bridge of a killed client is still saving its sandbox, and may add a file."""
        subprocess.run(["/bin/chmod", "-R", "u+rwX", root], check=False)
        shutil.rmtree(root, ignore_errors=True)
        return not root.exists()

    host.until(removed)


@pytest.fixture(autouse=True)
def _through_a_gateway(request, home, monkeypatch):
    started = {}
    own = request.node.get_closest_marker("embedded") or "make_gateway" in request.fixturenames
    if request.config.getoption("gateway") and not own:
        gateways.divert(monkeypatch, started)
    yield
    for gateway in started.values():
        gateway.end()


@pytest.fixture
def make_gateway(workspace):
    """Starts `redoubt serve` in `workspace` with some flags, and ends it and its sandboxes."""
    made = []

    def make(*flags):
        made.append(gateways.Gateway(*flags, cwd=workspace))
        return made[-1]

    yield make
    for gateway in made:
        gateway.close()


@pytest.fixture
def gateway(make_gateway):
    """A gateway, with `url`, `token`, `connect()` and more: see gateways.py."""
    return make_gateway()


@pytest.fixture
def workspace(home):
    """An empty project folder."""
    path = home / "project"
    path.mkdir()
    return path


@pytest.fixture
def make_sandbox(workspace):
    """Makes sandboxes on `workspace`, unless given another or None, and closes them afterwards."""
    made = []

    def make(**options):
        made.append(redoubt.Sandbox(**{"workspace": workspace, **options}))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.close()


@pytest.fixture
def sandbox(make_sandbox):
    """A sandbox on `workspace`, with the default policy."""
    return make_sandbox()


@pytest.fixture
def py(sandbox):
    """Its default Python session."""
    return sandbox.python()


@pytest.fixture
def cli(workspace):
    """Runs `redoubt` in `workspace`, and checks its exit status."""

    def run(*args, status=0, stdin=""):
        command = [host.PROGRAM, *map(str, args)]
        done = subprocess.run(
            command, cwd=workspace, input=stdin, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def eventually():
    """Waits until a function returns something true, and returns that."""
    return host.until


@pytest.fixture
def kill_parked(eventually):
    """Kills a sandbox's parked processes. One may be making way for a copy, so it looks again."""
    found = "found=$(grep -ls redoubt-parked /proc/*/comm | cut -d/ -f3)"
    script = f'for look in 1 2 3; do {found}; kill -9 $found; echo -n "$found"; done'
    return lambda sandbox: eventually(lambda: not sandbox.run(script).stdout)


@pytest.fixture
def start_script(workspace):
    """Starts Python code that uses the SDK, in a process and a group of its own, with pipes."""
    started = []

    def start(code):
        process = subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=workspace,
            env={**os.environ, "PYTHONPATH": str(SOURCE)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()
