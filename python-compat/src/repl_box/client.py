"""Requests to a running server."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import struct
from collections.abc import Iterable, Mapping
from typing import Any

from redoubt import _bridge

DEFAULT_PATH = "/tmp/repl-box.sock"
_CREDENTIALS = struct.Struct("iII")


def choose_path(path: str | os.PathLike[str] | None) -> str:
    """Returns the path that was given, or else $REPL_BOX_SOCKET, or else the default."""
    return os.fspath(path or os.environ.get("REPL_BOX_SOCKET") or DEFAULT_PATH)


class Connection:
    """Carries one request, to a server of this user's. To close it early interrupts that."""

    def __init__(self, path: str) -> None:
        self._socket = _bridge.guard(socket.socket(socket.AF_UNIX))
        try:
            self._socket.settimeout(None)  # whatever socket.setdefaulttimeout says
            self._socket.connect(path)
            peer = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        except OSError as error:
            self._socket.close()
            why = f"no repl-box server answers on {path}: {error.strerror or error}"
            raise type(error)(error.errno, why) from None
        self.server_pid, user, _ = _CREDENTIALS.unpack(peer)
        if user != os.geteuid():
            self._socket.close()
            raise PermissionError(f"the server on {path} is another user's: choose another path")
        self._replies = self._socket.makefile("rb")

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def ask(self, request: Mapping[str, object], data: Iterable[memoryview] = ()) -> dict[str, Any]:
        """Sends a line and any data after it, and returns the reply."""
        line = memoryview(json.dumps(request).encode() + b"\n")
        # A server that will not read it all says why.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            for piece in (line, *data):
                self._socket.sendall(piece, socket.MSG_NOSIGNAL)
        reply = self._replies.readline()
        if not reply.endswith(b"\n"):
            raise ConnectionError("the repl-box server ended before it answered")
        return dict(json.loads(reply))

    def read(self, size: int) -> bytearray:
        """Returns the data that follows the reply."""
        data = bytearray(size)
        if self._replies.readinto(data) != size:
            raise ConnectionError("the repl-box server ended before it had sent the value")
        return data


def send(code: str, socket_path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Runs code on a running server, and returns its `stdout`, `stderr` and `error`."""
    with Connection(choose_path(socket_path)) as connection:
        return connection.ask({"code": code})
