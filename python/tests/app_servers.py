"""What the tests of apps talk to: a scratch PostgreSQL, a web site, and a shared sandbox."""

import contextlib
import http.server
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

import redoubt
from host import PROGRAM

PASSWORD = "dummy-p4ssw0rd"


@contextlib.contextmanager
def shared_sandbox(**options):
    """A sandbox on a scratch HOME of its own, which outlasts each test's."""
    home = Path(tempfile.mkdtemp(prefix="redoubt-test-")).resolve()
    (home / "project").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("XDG_", "REDOUBT_HOME")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in {"HOME": str(home), "PATH": "/usr/bin:/bin"}.items():
            patch.setenv(name, value)
        for name, value in options.pop("host_env", {}).items():
            patch.setenv(name, value)
        sandbox = redoubt.Sandbox(home / "project", **options)
    with sandbox:
        yield sandbox
    shutil.rmtree(home)


def logged(sandbox):
    """Returns all that the log has of a sandbox whose workspace is in its HOME."""
    env = {"HOME": str(sandbox.workspace.parent)}
    command = [PROGRAM, "log", "--json"]
    return subprocess.check_output(command, cwd=sandbox.workspace, env=env, text=True)


class Postgres:
    def __init__(self, port):
        self.port = port
        self.dsn = f"postgres://ada:{PASSWORD}@127.0.0.1:{port}/postgres?sslmode=disable"


@contextlib.contextmanager
def scratch_postgres():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        pytest.skip("PostgreSQL's server is not installed")
    root = Path(tempfile.mkdtemp(prefix="redoubt-test-"))
    (root / "password").write_text(PASSWORD)
    user = {"cwd": root, "env": {}}
    if os.geteuid() == 0:  # as which it refuses to run
        os.chown(root, 65534, 65534)
        user.update(user=65534, group=65534, extra_groups=[])
    # initdb insists on a user that has a name.
    named = [] if os.geteuid() == 0 else ["/usr/bin/unshare", "--map-user=65534"]
    initdb = [found[-1], "-D", "data", "-U", "ada", "--pwfile", "password", "-A", "password"]
    subprocess.run(
        [*named, *initdb, "--no-sync", "-E", "UTF8"], check=True, capture_output=True, **user
    )
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [found[-1].with_name("postgres"), "-D", "data", "-F", "-k", "", "-h", "127.0.0.1"]
    log = root / "log"
    with log.open("w") as stderr:
        server = subprocess.Popen([*command, "-p", str(port)], stderr=stderr, **user)
    try:
        while "ready to accept" not in log.read_text():
            assert server.poll() is None, log.read_text()
            time.sleep(0.02)
        yield Postgres(port)
    finally:
        server.send_signal(signal.SIGQUIT)
        server.wait()
        shutil.rmtree(root)


@contextlib.contextmanager
def site(pages, tls=None):
    """Serves pages on the host's loopback. Each is HTML, or a function of the request's handler.

    With `tls` it is also a proxy, whose tunnels all lead to those pages.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(self.path.partition("?")[0])
            status, headers, body = 200, {}, page
            if page is None:
                status, body = 404, ""
            elif callable(page):
                status, headers, body = page(self)
            self.send_response(status)
            length = len(body.encode())
            common = {"Content-Type": "text/html; charset=utf-8", "Content-Length": length}
            for name, value in {**common, **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with tls.wrap_socket(self.connection, server_side=True) as tunnel:
                Handler(tunnel, self.client_address, self.server)

        def log_message(self, *arguments):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # a browser hangs up when it likes
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


def need_chromium():
    if not shutil.which("chromium", path="/usr/bin"):
        pytest.skip("Chromium is not installed")
