"""The `redoubt bridge` child, and the pool of connections to it."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
import weakref
from typing import Any, Protocol

from . import _program
from ._drivers import Driver
from ._errors import ClosedError, NotRunnableError, RedoubtError, UnsupportedError, from_os_error
from ._frames import Splitter

_MAX_IDLE = 16
_BUFFER = 256 << 10
_EXIT_PATIENCE = 60.0

# Every socket that leads to a bridge or a gateway, for a forked child to close.
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def _pair() -> tuple[socket.socket, socket.socket]:
    try:
        pair = socket.socketpair()
    except OSError as error:
        raise from_os_error(error, "cannot connect to the sandbox") from error
    for end in pair:
        guard(end).setblocking(True)  # whatever socket.setdefaulttimeout says
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)  # room for a whole frame
    return pair


def guard(sock: socket.socket) -> socket.socket:
    """Has a forked child close a socket, which would keep a sandbox alive after its owner died."""
    _sockets.add(sock)
    return sock


class Socket(Protocol):
    """What a call needs of a socket, which TLS can offer too."""

    def fileno(self) -> int: ...
    def recv_into(self, buffer: memoryview, nbytes: int, flags: int, /) -> int: ...
    def sendmsg(self, buffers: list[Any], ancdata: tuple[()], flags: int, /) -> int: ...
    def shutdown(self, how: int, /) -> None: ...
    def close(self) -> None: ...


class Connection:
    """Carries one call at a time."""

    def __init__(self, sock: Socket) -> None:
        self.socket = sock
        self.splitter = Splitter()
        self.buffer = memoryview(bytearray(_BUFFER))


class Pool:
    """The connections of a sandbox and its forks."""

    # Whether the paths that it names are this machine's.
    is_local = True
    # Whether a hang-up can be held up behind input that the call has not read.
    is_networked = False
    is_gateway = False

    def __init__(self) -> None:
        self._idle: list[Connection] = []
        self._lock = threading.RLock()  # guards the control socket
        self._holders: dict[int, object] = {}
        self._inherited = False
        self.stopped = False
        _pools.add(self)

    def hold(self, holder: object) -> None:
        """Counts one more sandbox that needs it."""
        self._holders[id(holder)] = holder

    def let_go(self, holder: object) -> bool:
        """Reports whether none is left. To let go again does no harm."""
        self._holders.pop(id(holder), None)
        return not self._holders

    async def acquire(self, driver: Driver) -> Connection:
        """Returns a connection, for the caller to release or close."""
        raise NotImplementedError

    def release(self, connection: Connection) -> None:
        """Takes back a connection whose call has ended."""
        if len(self._idle) >= _MAX_IDLE:
            connection.socket.close()
            return
        self._idle.append(connection)
        if self.stopped:
            self._close_idle()

    def why_closed(self) -> RedoubtError:
        """Returns the error for a call that found nobody to answer it."""
        if self._inherited:
            return ClosedError(
                "the sandbox belongs to the process that this one was forked from",
                "make a new sandbox in this process",
            )
        return ClosedError("the sandbox is closed", "make a new one")

    def stop(self) -> None:
        """Closes the control socket, and with it the sandboxes that this process owns."""
        raise NotImplementedError

    def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().socket.close()

    def disown(self) -> None:
        """Makes this copy, in a forked child, refuse every call and leave the sandbox alone."""
        self._inherited = self.stopped = True


class Bridge(Pool):
    """Owns the child, which ends when the control socket closes: also if this process is killed."""

    def __init__(self, containers: bool = False) -> None:
        import subprocess

        if sys.platform != "linux":
            raise UnsupportedError("a sandbox needs Linux", "run this in a Linux virtual machine")
        program = _program.find()
        self._control, theirs = _pair()
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [program, "bridge", *(["--containers"] if containers else [])],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError as error:
                self._control.close()
                raise NotRunnableError(
                    f"cannot start {program}: {error.strerror}", "install the package again"
                ) from error
        super().__init__()

    async def acquire(self, driver: Driver) -> Connection:
        if self.stopped:
            raise self.why_closed()
        try:
            return self._idle.pop()
        except IndexError:
            pass
        ours, theirs = _pair()
        with theirs, self._lock:
            try:
                socket.send_fds(self._control, [b"\0"], [theirs.fileno()])
            except OSError as error:
                ours.close()
                raise self.why_closed() from error
        return Connection(ours)

    def why_closed(self) -> RedoubtError:
        if self.stopped:
            return super().why_closed()
        return ClosedError(
            "the redoubt process ended unexpectedly",
            "make a new sandbox; if that fails too, run `redoubt doctor`",
        )

    def stop(self) -> None:
        """Ends the child, and returns once it has closed its sandboxes."""
        if self._inherited:
            return
        with self._lock:
            self.stopped = True
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_RDWR)
            self._control.close()
        self._close_idle()
        self._reap()

    def _reap(self) -> None:
        import subprocess

        try:
            self._process.wait(_EXIT_PATIENCE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def disown(self) -> None:
        super().disown()
        self._process.returncode = 0  # it is not this process's child to wait for


def _after_fork() -> None:
    for pool in list(_pools):
        pool.disown()
    for sock in list(_sockets):
        sock.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
