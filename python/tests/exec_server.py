"""A real `redoubt serve --exec-api`, for an app in a scratch HOME."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import httpx
import pytest

from host import PROGRAM, until
from local_index import make_venv


class App:
    """The app's folder, its server, and a client like the app's own."""

    def __init__(self, home):
        self.home, self.root = home, home / "the [app]"
        self.data, self.sandbox = self.root / "data", self.root / ".sandbox"
        self.data.mkdir(parents=True)
        self.env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.log, self.process, self.rules = home.parent / "log", None, {}

    def borrow_packages(self):
        """Gives it an environment with this interpreter's packages, so that none is installed."""
        site = make_venv(self.sandbox / "venv", "--system-site-packages")
        if sys.prefix != sys.base_prefix:
            (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
            self.set_policy(allowRead=[sys.prefix])

    def set_policy(self, **rules):
        """Adds to the rules for files that its server will start with."""
        self.rules |= rules
        (self.home / "policy.json").write_text(json.dumps({"filesystem": self.rules}))
        self.env["REDOUBT_POLICY"] = str(self.home / "policy.json")

    def launch(self, *flags):
        with self.log.open("w") as stderr:
            command = [PROGRAM, "serve", "--exec-api", "--listen", "127.0.0.1:0", *flags]
            self.process = subprocess.Popen(command, cwd=self.root, env=self.env, stderr=stderr)

    def start(self, *flags):
        self.launch(*flags)
        listening = re.compile(r'"url":"(http://127\.0\.0\.1:\d+)"')
        until(lambda: listening.search(self.log.read_text()) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.url = listening.search(self.log.read_text())[1]
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(120) == 0, self.log.read_text()

    def get(self, path):
        return self.client.get(path).raise_for_status().json()

    def post(self, path, status=200, **body):
        reply = self.client.post(path, json=body)
        assert reply.status_code == status, reply.text
        return reply.json()

    def execute(self, code, session="default"):
        return self.post("/execute", code=code, session_id=session)

    def output(self, code, session="default"):
        result = self.execute(code, session)
        assert result["success"], result["error"]
        return result["output"].strip()

    def error(self, code, session="default"):
        result = self.execute(code, session)
        assert (result["success"], result["plots"], result["tables"]) == (False, [], [])
        return result["error"]

    def preload(self, path, session="default", **more):
        return self.post("/preload", 202, file_path=str(path), session_id=session, **more)

    def folder(self, session="default"):
        return self.sandbox / "sessions" / session


@contextlib.contextmanager
def scratch_app():
    root = Path(tempfile.mkdtemp(prefix="redoubt-test-")).resolve()
    app = App(root / "home")
    try:
        yield app
    finally:
        app.stop()
        shutil.rmtree(root)


@pytest.fixture
def new_app():
    """An app whose server has yet to start."""
    with scratch_app() as app:
        yield app


@pytest.fixture(scope="module")
def app():
    """One that a module shares. It warms nothing in the background, which would slow the suite."""
    with scratch_app() as app:
        app.borrow_packages()
        (app.data / "source.csv").write_text("city,sales\nOslo,3\nLima,4\n")
        (app.root / ".env").write_text("KEY=dummy")
        yield app.start("--pool", "0")


def python_on_path():
    """Returns a PATH with this interpreter, and with the uv beside it."""
    return os.pathsep.join([str(Path(sys.executable).parent), "/usr/bin", "/bin"])
