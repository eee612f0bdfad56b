"""What the tests of repl-box share. Every socket is in the test's own scratch folder."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import SOURCE
from host import PROGRAM

COMPAT = Path(__file__).resolve().parents[2] / "python-compat/src"
IMPORTS = os.pathsep.join(map(str, (SOURCE, COMPAT)))
SERVER = str(Path(PROGRAM).with_name("repl-box"))
CLIENT = SERVER + "-client"
sys.path.insert(0, str(COMPAT))

import repl_box  # noqa: E402

PATIENT = {"timeout": 60}


def printed(text):
    return {"stdout": text, "stderr": "", "error": None}


@pytest.fixture(autouse=True)
def address(home, workspace, monkeypatch):
    """Enters the workspace, and returns the path that REPL_BOX_SOCKET names."""
    for name in ("REPL_BOX_INIT", "REPL_BOX_TRANSCRIPT", "REDOUBT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("REPL_BOX_SOCKET", str(home / "repl.sock"))
    monkeypatch.chdir(workspace)
    return home / "repl.sock"


@pytest.fixture
def repl(address):
    with repl_box.start(**PATIENT) as started:
        yield started


@pytest.fixture
def serve(address):
    """Starts the command with some variables, and returns its process once it listens."""
    started = []

    def start(*command, **env):
        process = subprocess.Popen(
            command or [SERVER], env={**os.environ, **env}, stderr=subprocess.PIPE, text=True
        )
        started.append(process)
        assert f"repl-box listening on {address}\n" in process.stderr
        return process

    yield start
    for process in started:
        with process:
            process.terminate()


def raw(path, line):
    """Sends bytes as any program might, and returns all that comes back."""
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(str(path))
        sock.sendall(line)
        sock.shutdown(socket.SHUT_WR)
        with sock.makefile("rb") as replies:
            return replies.read()


def ask(path, **request):
    return json.loads(raw(path, json.dumps(request).encode() + b"\n"))


def command(*argv, stdin=b"", **env):
    done = subprocess.run(argv, input=stdin, env={**os.environ, **env}, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()
