"""The pool of connections to a gateway."""

from __future__ import annotations

import contextlib
import os
import select
import socket

from ._address import Address
from ._bridge import Connection, Pool, Socket
from ._drivers import Driver
from ._errors import RedoubtError, UnreachableError


def _has_ended(sock: Socket) -> bool:
    """A gateway sends nothing between calls, so whatever there is to read is its goodbye."""
    poll = select.poll()
    poll.register(sock.fileno(), select.POLLIN)
    return bool(poll.poll(0))


class Gateway(Pool):
    """Connects anew whenever it has to, but never sends a request twice."""

    is_gateway = True

    def __init__(self, address: Address, *, owner: bool = True) -> None:
        """An owner keeps a control connection, with which its unnamed sandboxes end."""
        self.address = address
        self.is_networked = address.is_networked
        self._owner = owner
        self._key = os.urandom(16).hex()
        self._control: Socket | None = None
        super().__init__()

    async def acquire(self, driver: Driver) -> Connection:
        while not self.stopped:
            try:
                connection = self._idle.pop()
            except IndexError:
                # It goes to the pool, so that it is not lost if this task is cancelled meanwhile.
                await driver.offload(self._dial)
                try:
                    return self._idle.pop()
                except IndexError:
                    continue
            if not _has_ended(connection.socket):
                return connection
            connection.socket.close()
        raise self.why_closed()

    def _dial(self) -> None:
        with self._lock:
            if self._control and _has_ended(self._control):
                self._close_control()
            if self._owner and not self._control and not self.stopped:
                self._control, _ = self.address.dial(self._key, control=True)
        sock, self.is_local = self.address.dial(self._key, control=False)
        self.release(Connection(sock))

    def why_closed(self) -> RedoubtError:
        if self.stopped:
            return super().why_closed()
        return UnreachableError(
            f"the connection to the gateway at {self.address} ended in the middle of the call",
            "the call may have run, wholly or in part, and was not repeated: look before you retry",
        )

    def stop(self) -> None:
        if not self._inherited:
            with self._lock:
                self.stopped = True
                self._close_control()
            self._close_idle()

    def _close_control(self) -> None:
        if self._control:
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_RDWR)
            self._control.close()
            self._control = None
