"""The descriptors that are not files: pipes, sockets, and what event loops are made of.

Those that lead nowhere but to this process are made again. The others are left behind.
"""

from __future__ import annotations

import _socket
import fcntl
import os
import select
import stat
import struct
from functools import partial

from .descriptors import Descriptor, Descriptors, slurp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MAX_WAITING = 1 << 20
FIONREAD = 0x541B


class Pair:
    """A pipe or a pair of sockets with both ends here, and what waits to be read at each."""

    def __init__(self, create: Callable[[], tuple[int, int]], waiting: list[bytes]) -> None:
        self.create, self.waiting = create, waiting
        self.ends: tuple[int, ...] = ()

    def end(self, side: int, flags: int) -> int:
        if not self.ends:
            self.ends = self.create()
            for fd, data in zip(reversed(self.ends), self.waiting):
                os.set_blocking(fd, False)
                if data:
                    os.write(fd, data)
        fcntl.fcntl(self.ends[side], fcntl.F_SETFL, flags)
        return os.dup(self.ends[side])

    def close(self) -> None:
        for fd in self.ends:
            os.close(fd)


def note_endpoints(table: Descriptors, endpoints: list[Descriptor]) -> None:
    by_inode: dict[int, list[Descriptor]] = {}
    watched: set[int] = set()
    for one in endpoints:
        if one.path.startswith(("pipe:", "socket:")):
            by_inode.setdefault(one.stat.st_ino, []).append(one)
        elif one.path == "anon_inode:[eventpoll]":
            watched |= note_epoll(table, one)
        elif one.path == "anon_inode:[eventfd]" and hasattr(os, "eventfd"):
            info = slurp(f"/proc/self/fdinfo/{one.number}").split()
            count = int(info[info.index(b"eventfd-count:") + 1], 16)
            semaphore = info[-2:] == [b"eventfd-semaphore:", b"1"]
            one.make = partial(os.eventfd, count % 2**32, one.flags & os.O_NONBLOCK | semaphore)
    for group in by_inode.values():
        if stat.S_ISFIFO(group[0].stat.st_mode):
            note_pipe(table, group)
        elif not group[0].make:
            note_sockets(table, group, by_inode)
    for one in endpoints:
        if one.make:
            continue
        name, connected = f"descriptor {one.number} ({one.path})", False
        if stat.S_ISSOCK(one.stat.st_mode):
            name, connected = describe_socket(one.number)
        elif one.path.startswith("pipe:"):
            name = f"pipe to another process (descriptor {one.number})"
            connected = one.number in watched
        table.left_behind.append(name)
        if connected:  # so that whatever waits on it wakes up
            one.make = partial(hung_up, one.flags)


def join(table: Descriptors, pair: Pair, *sides: list[Descriptor]) -> None:
    table.last_steps.append(pair.close)
    for side, group in enumerate(sides):
        for one in group:
            one.make = partial(pair.end, side, one.flags)


def note_pipe(table: Descriptors, group: list[Descriptor]) -> None:
    readers = [one for one in group if one.flags & os.O_ACCMODE == os.O_RDONLY]
    writers = [one for one in group if one not in readers]
    if readers and writers:
        if unread := struct.unpack("i", fcntl.ioctl(group[0].number, FIONREAD, bytes(4)))[0]:
            table.left_behind.append(f"{unread} bytes in a pipe (descriptor {readers[0].number})")
        join(table, Pair(os.pipe, []), readers, writers)


def note_sockets(
    table: Descriptors, group: list[Descriptor], by_inode: dict[int, list[Descriptor]]
) -> None:
    with Borrowed(group[0].number) as socket:
        if socket.family != _socket.AF_UNIX or socket.type != _socket.SOCK_STREAM:
            return
    if others := by_inode.get(peer_of(group[0].stat.st_ino)):
        join(table, Pair(socket_pair, [peek(group[0]), peek(others[0])]), group, others)


class Borrowed:
    """A socket object that leaves its descriptor as it was, which the parent shares."""

    def __init__(self, fd: int) -> None:
        timeout = _socket.getdefaulttimeout()
        _socket.setdefaulttimeout(None)  # or it would be made non-blocking
        self.socket = _socket.socket(fileno=fd)
        _socket.setdefaulttimeout(timeout)

    def __enter__(self) -> _socket.socket:
        return self.socket

    def __exit__(self, *error: object) -> None:
        self.socket.detach()


def peek(one: Descriptor) -> bytes:
    with Borrowed(one.number) as socket:
        try:
            return socket.recv(MAX_WAITING, _socket.MSG_PEEK | _socket.MSG_DONTWAIT)
        except OSError:
            return b""


def peer_of(inode: int) -> int:
    """Returns the inode of a Unix socket's peer, or 0. See sock_diag(7)."""
    sock_diag, by_family, request, show_peer, peer = 4, 20, 1, 4, 2
    body = struct.pack("BBHIIIii", _socket.AF_UNIX, 0, 0, 0xFFFFFFFF, inode, show_peer, -1, -1)
    try:
        netlink = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, sock_diag)
        try:
            netlink.send(struct.pack("IHHII", 16 + len(body), by_family, request, 0, 0) + body)
            answer = netlink.recv(4096)
        finally:
            netlink.close()
        kind, attribute, found = struct.unpack_from("4xH28xHI", answer)
    except (OSError, struct.error):
        return 0
    return int(found) if (kind, attribute) == (by_family, peer) else 0


def socket_pair() -> tuple[int, int]:
    one, other = _socket.socketpair()
    return one.detach(), other.detach()


def hung_up(flags: int) -> int:
    ours, theirs = socket_pair()
    os.close(theirs)
    fcntl.fcntl(ours, fcntl.F_SETFL, flags)
    return ours


def describe_socket(fd: int) -> tuple[str, bool]:
    """Also reports whether it is connected."""

    def spell(address: object) -> str:
        if isinstance(address, tuple):
            return f"{address[0]}:{address[1]}"
        return str(address or f"another process (descriptor {fd})")

    with Borrowed(fd) as socket:
        try:
            return f"socket connected to {spell(socket.getpeername())}", True
        except OSError:
            listens = socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_ACCEPTCONN)
            return (
                f"socket {'listening on' if listens else 'at'} {spell(socket.getsockname())}",
                False,
            )


def note_epoll(table: Descriptors, one: Descriptor) -> set[int]:
    """Returns the descriptors that it watches."""
    lines = [line.split() for line in slurp(f"/proc/self/fdinfo/{one.number}").split(b"\n")]
    watches = [(int(w[1]), int(w[3], 16), int(w[5], 16)) for w in lines if w[:1] == [b"tfd:"]]
    if any(fd != data % 2**32 for fd, _, data in watches):
        return set()  # compiled code keeps pointers there, which select.epoll cannot put back

    def create() -> int:
        with select.epoll() as epoll:
            return os.dup(epoll.fileno())

    def watch() -> None:
        with select.epoll.fromfd(os.dup(one.number)) as epoll:
            for fd, events, _ in watches:
                try:  # noqa: SIM105
                    epoll.register(fd, events)
                except OSError:  # a dud
                    pass

    one.make = create
    table.last_steps.append(watch)
    return {fd for fd, _, _ in watches}
