"""Takes descriptors from the guest."""

from __future__ import annotations

import _socket
import os

from . import core


def descriptors() -> list[int]:
    """Reads the byte that follows a frame. The list is empty if there is no room for them."""
    channel = _socket.socket(fileno=core.CHANNEL)
    try:
        channel.setblocking(True)  # whatever default timeout a cell has set
        messages = channel.recvmsg(1, _socket.CMSG_SPACE(253 * 4), _socket.MSG_CMSG_CLOEXEC)[1]
    finally:
        channel.detach()
    return [fd for _, _, data in messages for fd in memoryview(data).cast("i")]


def place(fd: int, target: int, inheritable: bool = False) -> None:
    """Renumbers a descriptor."""
    if fd == target:
        os.set_inheritable(fd, inheritable)
    else:
        os.dup2(fd, target, inheritable)
        os.close(fd)


def serve(kind: int, request: bytes) -> None:
    """Takes a new stdout and stderr."""
    for target, pipe in enumerate(descriptors(), 1):
        place(pipe, target, True)
