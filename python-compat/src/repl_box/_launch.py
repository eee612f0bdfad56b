"""The server's process: the redoubt program, as the command repl-box."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import site
import socket
import subprocess
import sys
from typing import Any

from redoubt import _bridge, _imports, _program, _writable
from redoubt._record import each, file_name

from .client import Connection

_EXIT_PATIENCE = 60.0


def _import_path() -> list[str]:
    """Returns the entries of sys.path that a session on this interpreter would lack."""
    library = os.path.dirname(os.__file__)
    archive = os.path.join(os.path.dirname(library), "python{}{}.zip".format(*sys.version_info))
    known = {library, archive, os.path.join(library, "lib-dynload"), *site.getsitepackages()}
    known.add(os.getcwd())
    entries = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    return [e for e in dict.fromkeys(entries) if e not in known and os.pathsep not in e]


def _editable() -> list[str]:
    """Returns the packages that setuptools installed as editable, which no entry leads to."""
    finders = [m for name, m in list(sys.modules.items()) if name.startswith("__editable___")]
    places = [place for finder in finders for place in getattr(finder, "MAPPING", {}).values()]
    return [place if os.path.isdir(place) else place + ".py" for place in places]


def command() -> tuple[list[str], dict[str, str]]:
    """Returns the arguments and the environment of a server that imports what this process can."""
    argv = [_program.find(), "--as=repl-box", f"--python={sys.executable}"]
    argv += [f"--imports={place}" for place in _editable()]
    return argv, {**os.environ, "PYTHONPATH": os.pathsep.join(_import_path())}


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


class Server:
    """Owns the process, which ends when the control socket closes: also if this one is killed."""

    def __init__(self, path: str, timeout: float) -> None:
        self.path = os.path.abspath(path)
        self._owner = os.getpid()
        self._file: tuple[int, int] | None = None
        argv, env = command()
        self._control, theirs = map(_bridge.guard, socket.socketpair())
        with theirs:
            theirs.setblocking(True)
            try:
                self._process = subprocess.Popen(
                    [*argv, "--owned"],
                    env={**env, "REPL_BOX_SOCKET": self.path},
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,  # a Ctrl-C is for the request in progress
                )
            except BaseException:
                self._control.close()
                raise
        atexit.register(self.stop)  # which also keeps it running if nothing else refers to it
        try:
            opened = self._await_start(timeout)
        except BaseException:
            self.stop()
            raise
        self._file = _identity(self.path)
        # To rebuild a value may import modules, and none must be of the sandbox's writing.
        _writable.remember(map(os.path.realpath, each(file_name)(opened["writable"])))
        _imports.guard()

    def _await_start(self, timeout: float) -> dict[str, Any]:
        self._control.settimeout(max(timeout, 1e-6))
        try:
            with self._control.makefile("rb") as reports:
                line = reports.readline()
        except socket.timeout:
            raise RuntimeError(f"repl-box server did not start within {timeout}s") from None
        report: dict[str, Any] = json.loads(line) if line else {"error": "it ended unexpectedly"}
        if "error" in report:
            raise RuntimeError(f"repl-box server did not start: {report['error']}")
        return report

    def connect(self) -> Connection:
        """Returns a connection to this very server."""
        if os.getpid() == self._owner and self._process.poll() is not None:
            raise ConnectionError("the repl-box server has ended: start another")
        connection = Connection(self.path)
        if connection.server_pid != self._process.pid:
            connection.close()
            raise ConnectionError(
                f"a later server has taken {self.path}: give each its own socket_path"
            )
        return connection

    def stop(self) -> None:
        """Returns once the sandbox has ended. In a forked child it does nothing."""
        if os.getpid() != self._owner:
            return
        atexit.unregister(self.stop)
        self._process.terminate()
        self._control.close()
        try:
            self._process.wait(_EXIT_PATIENCE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._file and _identity(self.path) == self._file:  # it was killed
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)
