"""Real gateways for tests, each on the state folder of the test's scratch machine."""

import json
import os
import signal
import subprocess
import tempfile
import time
import urllib.request

import redoubt
from host import PATIENCE, PROGRAM


class Gateway:
    """`redoubt serve`, on its socket and on a free port of loopback, which a restart keeps."""

    def __init__(self, *flags, cwd=None, listen="127.0.0.1:0"):
        from redoubt._address import _state_folder

        self.folder = os.path.join(_state_folder(), "gateway")
        self.socket_url = f"unix://{self.folder}/socket"
        self._command = [f"{PROGRAM}d", "serve", *map(str, flags), "--listen", listen]
        self._cwd, self._env = cwd or os.environ["HOME"], dict(os.environ)
        self.start()

    def start(self):
        """Starts it, and waits until it listens."""
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(
                self._command, cwd=self._cwd, env=self._env, stdin=subprocess.DEVNULL, stderr=log
            )
            deadline = time.monotonic() + PATIENCE
            while b'"listening"' not in (said := os.pread(log.fileno(), 1 << 20, 0)):
                assert self.process.poll() is None, said
                assert time.monotonic() < deadline, said
                time.sleep(0.003)
        self.url = next(json.loads(s)["url"] for s in said.splitlines() if b'"listening"' in s)
        self._command[-1] = self.url.partition("://")[2] or "none"
        with open(f"{self.folder}/token") as file:
            self.token = file.read().strip()

    def end(self, how=signal.SIGTERM):
        """Ends it, and leaves its named sandboxes."""
        self.process.send_signal(how)
        self.process.wait(PATIENCE)

    def close(self):
        """Ends it, and all of its sandboxes."""
        if self.process.poll() is not None:
            self.start()
        try:
            destroy_all(redoubt.connect(self.socket_url, token=self.token))
        finally:
            self.end()

    def connect(self):
        return redoubt.connect(self.url, token=self.token)

    def request(self, method, path, body=None):
        """Makes a request as its owner, and returns the JSON of the reply, if it has any."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        asked = urllib.request.Request(self.url + path, data, headers, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(asked, timeout=PATIENCE) as reply:
            return json.loads(reply.read() or "null")


def destroy_all(client):
    for info in client.list():
        try:
            client.get(info.id).destroy()
        except redoubt.NotFoundError:
            continue  # its owner has just gone


def divert(monkeypatch, started):
    """Has every Sandbox and AsyncSandbox open through a gateway, which it adds to `started`."""
    from redoubt import _client, _gateway, _link
    from redoubt._address import Address

    async def open_there(link, options):
        address = Address(None, None, None)
        if address.state not in started:
            started[address.state] = Gateway(listen="none")
        config = {k: v for k, v in _client._placed(options, address).items() if v is not None}
        await link.join(_gateway.Gateway(address), "sandbox.create", {"config": config})

    monkeypatch.setattr(_link.Link, "open", open_there)
