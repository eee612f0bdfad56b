"""A real `pb server start`, which the tests of one module share."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest

from host import PROGRAM


class Server:
    """Runs pb on a scratch HOME, in which `workspace` is the server's own."""

    def __init__(self, home):
        self.home, self.workspace = home, home / "my-project"
        self.workspace.mkdir()
        # With this interpreter's pytest, for verify.test.
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        self.env = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8"}
        log = home.parent / "log"
        with log.open("w") as stderr:
            arguments = ["pb", "server", "start", "--workspace", "./my-project", "--port", "0"]
            self.process = subprocess.Popen(
                arguments, executable=PROGRAM, cwd=home, env=self.env, stderr=stderr
            )
        deadline = time.monotonic() + 60
        while not (found := re.search(r"http://127\.0\.0\.1:\d+(?=\D)", log.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                pytest.fail(f"pb did not start: {log.read_text()}")
            time.sleep(0.02)
        self.url = found[0]

    def request(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with urllib.request.urlopen(request, timeout=60) as reply:
            return json.loads(reply.read() or "null")

    def create(self, **config):
        """Returns the record of a new sandbox, which lasts until the server stops."""
        return self.request("POST", "/sandboxes", config)

    def stop(self):
        try:
            for record in self.request("GET", "/sandboxes")["sandboxes"]:
                if record["status"] != "destroyed" and not record.get("owned"):
                    self.request("DELETE", f"/sandboxes/{record['id']}")
        finally:
            self.process.terminate()
            self.process.wait(60)


@pytest.fixture(scope="module")
def pb_server():
    root = Path(tempfile.mkdtemp(prefix="redoubt-test-")).resolve()
    (root / "home").mkdir()
    server = Server(root / "home")
    yield server
    server.stop()
    shutil.rmtree(root)
