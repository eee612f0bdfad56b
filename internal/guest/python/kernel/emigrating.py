"""Sends a copy of a parked process into a fork of the sandbox.

Nothing rests on this code being honest. A copy that kept the capabilities which it gets on the way
in would still be under Landlock and seccomp, and the fork's guest checks where it has arrived.
"""

from __future__ import annotations

import os
import sys

from . import channel, core
from .parking import HELLO, fork, refuse, reply

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Linux's values.
PR_CAPBSET_DROP, PR_SET_SECUREBITS, NO_ROOT_LOCKED = 24, 28, 3
CAPABILITY_VERSION_3 = 0x20080522


def serve(fds: list[int]) -> None:
    """Returns in this process, and in the copy, whose channel is then the first descriptor."""
    if fds:
        socket, *namespaces = fds
        try:
            call = c_library()
            pid = fork()
        except Exception as error:
            refuse(socket, error)
        else:
            if not pid:
                travel(call, socket, namespaces)
                return
            wait(pid)
        for fd in fds:
            os.close(fd)
    core.send(reply([]))


def c_library() -> Callable[..., int]:
    """Without the ctypes package, whose import takes as long as a fork of the whole sandbox."""
    native = __import__("_ctypes")
    library = native.dlopen(None, os.RTLD_NOW)
    return lambda name, *args: int(native.call_function(native.dlsym(library, name), args))


def wait(pid: int) -> None:
    try:  # noqa: SIM105
        os.waitpid(pid, 0)
    except ChildProcessError:  # SIGCHLD is ignored
        pass


def travel(call: Callable[..., int], socket: int, namespaces: list[int]) -> None:
    """Returns only in the grandchild, which is an orphan in the fork, and so its guest's child."""
    try:
        for fd in namespaces:
            if call("setns", fd, 0):
                raise OSError("it cannot enter the fork: a library may have started a thread")
            os.close(fd)
        drop_capabilities(call)
        if pid := fork():  # only a child is born into the PID namespace
            os.close(socket)
            wait(pid)
            os._exit(0)
        if fork():
            os._exit(0)
        os.setsid()
        channel.place(socket, core.CHANNEL)
        socket = core.CHANNEL
        core.send(HELLO + reply([]))
    except BaseException as error:
        try:
            refuse(socket, error)
        finally:
            os._exit(1)


def drop_capabilities(call: Callable[..., int]) -> None:
    capability = 0
    while not call("prctl", PR_CAPBSET_DROP, capability, 0, 0, 0):
        capability += 1
    header = CAPABILITY_VERSION_3.to_bytes(4, sys.byteorder) + bytes(4)
    if call("prctl", PR_SET_SECUREBITS, NO_ROOT_LOCKED, 0, 0, 0) or call(
        "capset", header, bytes(24)
    ):
        raise OSError("it cannot give up its capabilities")
