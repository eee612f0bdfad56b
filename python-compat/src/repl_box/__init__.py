"""repl-box's interface, on Redoubt: a Python session in a sandbox, behind a Unix socket.

with repl_box.start(df=df) as repl:
    repl.send("print(df.shape)")["stdout"]
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from redoubt import RedoubtError

from . import _values, client
from ._launch import Server
from ._notebook import prepare_variables
from .context import Context

__all__ = ["Context", "Repl", "start"]


class Repl:
    """A running server, from `start`. It lasts until it is closed, or this process ends."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._sent: dict[str, type] = {}
        self.socket_path = server.path

    def __repr__(self) -> str:
        return f"<Repl on {self.socket_path!r}>"

    def send(self, code: str) -> dict[str, Any]:
        """Runs code, and returns its `stdout`, `stderr` and `error`. A failure is not raised."""
        with self._server.connect() as connection:
            return connection.ask({"code": code})

    def set(self, /, **variables: object) -> None:
        """Copies values in, as variables. If one fails, none is set: that is a RuntimeError."""
        try:
            params, pieces = _values.encode(prepare_variables(variables), self._sent)
        except RedoubtError as error:
            raise RuntimeError(str(error)) from error
        with self._server.connect() as connection:
            reply = connection.ask({"set": "", "direct": params}, pieces)
        if reply["error"] is not None:
            raise RuntimeError(reply["error"])

    def get(self, name: str, *, classes: Iterable[type] = ()) -> Any:
        """Copies a variable out, or raises NameError. Nothing in it can run code here.

        Beside data, it may hold instances of `classes` and of classes that were sent in.
        """
        try:
            named = _values.check_classes(classes)
            params = _values.request(name, self._sent, named)
            with self._server.connect() as connection:
                reply = connection.ask({"get": name, "direct": params})
                if reply["error"] is not None:
                    raise NameError(reply["error"])
                output = connection.read(reply["size"])
            return _values.decode(output, self._sent, named)
        except RedoubtError as error:
            raise NameError(str(error)) from error

    def context(self, name: str, initial: Iterable[Any] | None = None) -> Context:
        """Returns a list that is copied to the variable `name` whenever it changes."""
        return Context(self, name, initial)

    def close(self) -> None:
        """Ends the server and all that it started, and removes its socket."""
        self._server.stop()

    def __enter__(self) -> Repl:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def start(
    socket_path: str | os.PathLike[str] | None = None, timeout: float = 5.0, **variables: object
) -> Repl:
    """Starts a server in a sandbox over the current folder, and gives it the variables.

    The socket is at `socket_path`, or else $REPL_BOX_SOCKET, or else /tmp/repl-box.sock.
    `timeout` does not count the time that the variables take.
    """
    repl = Repl(Server(client.choose_path(socket_path), timeout))
    try:
        if variables:
            repl.set(**variables)
    except BaseException:
        repl.close()
        raise
    return repl
