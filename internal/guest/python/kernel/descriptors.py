"""Lets go of a process's descriptors, and later opens them afresh under the same numbers.

A fork shares each with its parent: the offset, the locks, and a port or a pipe that would then
stay open. And after a restore, or in another sandbox, a path leads to another file.
"""

from __future__ import annotations

import fcntl
import os
import stat

from .channel import place

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from functools import partial
else:
    from _functools import partial  # functools would import much more

DELETED = " (deleted)"
MAX_COPIED = 1 << 30
PLAIN_DEVICES = "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"
KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_SYNC | os.O_DIRECT | os.O_PATH


def slurp(path: str) -> bytes:
    """Returns nothing of a process that is gone."""
    try:
        with open(path, "rb", 0) as file:
            return file.read()
    except OSError:
        return b""


class Copy:
    """The contents of a file or of shared memory that no path leads to."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.pieces: list[tuple[int, bytes]] = []
        self.fd = -1

    def read(self, source: int, start: int, size: int, offset: int) -> None:
        for at in range(0, size, 1 << 20):
            try:
                piece = os.pread(source, min(1 << 20, size - at), start + at)
            except OSError:  # a mapping may reach past the end of its file
                return
            if piece != bytes(len(piece)):
                self.pieces.append((offset + at, piece))

    def path(self) -> str:
        """Makes a file of them, the first time."""
        if self.fd < 0:
            name = f"/dev/shm/redoubt-{os.urandom(8).hex()}"
            self.fd = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.unlink(name)
            os.ftruncate(self.fd, self.size)
            while self.pieces:
                offset, piece = self.pieces.pop()
                while piece:
                    count = os.pwrite(self.fd, piece, offset)
                    offset, piece = offset + count, piece[count:]
        return f"/proc/self/fd/{self.fd}"


class Descriptor:
    """One that was open. Unless it has a way to be made again, it stays a dud."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.stat = os.fstat(number)
        self.path = os.readlink(f"/proc/self/fd/{number}")
        self.flags = fcntl.fcntl(number, fcntl.F_GETFL)
        self.inheritable = os.get_inheritable(number)
        self.offset = 0
        self.locks: list[list[bytes]] = []
        self.make: Callable[[], int] | None = None

    def shares_offset(self, other: Descriptor) -> bool:
        """Reports whether one is a dup of the other: then they share their flags too."""
        if self.flags & os.O_PATH or (self.flags, self.offset) != (other.flags, other.offset):
            return False
        fcntl.fcntl(other.number, fcntl.F_SETFL, self.flags ^ os.O_NONBLOCK)
        shared = fcntl.fcntl(self.number, fcntl.F_GETFL) != self.flags
        fcntl.fcntl(other.number, fcntl.F_SETFL, self.flags)
        return shared

    def open(self, path: str) -> int:
        # Without O_NONBLOCK this would hang, if the path has become a named pipe.
        fd = os.open(path, self.flags & KEPT_FLAGS | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            if stat.S_IFMT(os.fstat(fd).st_mode) != stat.S_IFMT(self.stat.st_mode):
                raise OSError(0, "it is no longer the same kind of file")
            if not self.flags & os.O_PATH:
                fcntl.fcntl(fd, fcntl.F_SETFL, self.flags)
            if self.offset:
                os.lseek(fd, self.offset, os.SEEK_SET)
        except OSError:
            os.close(fd)
            raise
        return fd


class Descriptors:
    """All of this process's. Each is replaced by a dud that keeps its number, and fails any use."""

    def __init__(self, parent: int, spared: set[int], pipes: list[int]) -> None:
        self.all: list[Descriptor] = []
        self.left_behind: list[str] = []
        self.copies: dict[tuple[str, int], Copy] = {}
        self.room = MAX_COPIED
        self.pipes: list[int] = []
        self.last_steps: list[Callable[[], None]] = []
        for number in sorted(set(map(int, os.listdir("/proc/self/fd"))) - spared):
            if os.path.lexists(f"/proc/self/fd/{number}"):  # the listing's own is closed by now
                self.all.append(Descriptor(number))
        files: dict[tuple[int, int], list[Descriptor]] = {}
        others = []
        for one in self.all:
            mode = one.stat.st_mode
            if stat.S_ISFIFO(mode) and one.stat.st_ino in pipes:
                one.make = partial(self.output, pipes.index(one.stat.st_ino))
            elif one.path in PLAIN_DEVICES:
                one.make = partial(one.open, one.path)
            elif one.path[:1] == "/" and (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                self.note_file(one, parent, files.setdefault(identity(one.stat), []))
            else:
                others.append(one)
        if others:
            from .endpoints import note_endpoints

            note_endpoints(self, others)
        dud, null = os.open(os.devnull, os.O_PATH), os.open(os.devnull, os.O_RDWR)
        for one in self.all:
            os.dup2(null if one.number in (1, 2) else dud, one.number, one.inheritable)
        os.close(dud)
        os.close(null)

    def output(self, which: int) -> int:
        return os.dup(self.pipes[which])

    def note_file(self, one: Descriptor, parent: int, same_file: list[Descriptor]) -> None:
        if not one.flags & os.O_PATH:
            one.offset = os.lseek(one.number, 0, os.SEEK_CUR)
        for earlier in same_file:
            if one.shares_offset(earlier):
                one.make = partial(os.dup, earlier.number)
                return
        same_file.append(one)
        # A fork has none of its parent's record locks, so they show only there.
        info = slurp(f"/proc/{parent}/fdinfo/{one.number}").split(b"\n")
        one.locks = [line.split()[2:] for line in info if line.startswith(b"lock:")]
        if not is_deleted(one.path) or stat.S_ISDIR(one.stat.st_mode):
            one.make = partial(one.open, one.path)
            return
        try:
            copy = self.copies.get((one.path, one.stat.st_ino)) or self.copy_file(one)
        except OSError as error:
            self.left_behind.append(f"the file {one.path}: {error.strerror}")
        else:
            one.make = lambda: one.open(copy.path())

    def copy_file(self, one: Descriptor) -> Copy:
        source = os.open(f"/proc/self/fd/{one.number}", os.O_RDONLY)
        try:
            self.reserve(one.stat.st_size)
            copy = self.copies[one.path, one.stat.st_ino] = Copy(one.stat.st_size)
            copy.read(source, 0, copy.size, 0)
        finally:
            os.close(source)
        return copy

    def reserve(self, size: int) -> None:
        if size > self.room:
            raise OSError(0, f"deleted files and shared memory take over {MAX_COPIED >> 20} MiB")
        self.room -= size

    def reopen(self, pipes: list[int]) -> list[str]:
        """Takes the session's new stdout and stderr. Returns what could not be opened."""
        self.pipes = pipes
        notes = []
        for one in self.all:
            try:
                if one.make:
                    place(one.make(), one.number, one.inheritable)
            except OSError as error:
                one.locks = []
                notes.append(f"the open file {one.path}: {error.strerror}")
        for fd in pipes:
            os.close(fd)
        for step in self.last_steps:
            step()
        return notes + [note for one in self.all if (note := moved_database(one))]

    def finish(self, lock: bool) -> list[str]:
        """Comes last, since to close any descriptor of a file gives up its record locks."""
        for copy in self.copies.values():
            if copy.fd >= 0:
                os.close(copy.fd)
        self.copies.clear()
        notes = []
        for one in self.all if lock else ():
            try:
                for words in one.locks:
                    relock(one.number, words)
            except OSError as error:
                notes.append(f"the lock on {one.path}: {error.strerror}")
        for one in self.all:
            one.make = None  # these are cycles, which would wait for a full collection
        self.last_steps.clear()
        return notes


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def is_deleted(path: str) -> bool:
    return path.endswith(DELETED) and not os.path.lexists(path)


def moved_database(one: Descriptor) -> str:
    """SQLite remembers a database's inode, and keeps no journal for one that has another."""
    try:
        if stat.S_ISREG(one.stat.st_mode) and os.fstat(one.number).st_ino != one.stat.st_ino:
            head = os.pread(one.number, 19, 0)
            if head.startswith(b"SQLite format 3\0") and head[18:] == b"\1":
                return f"the right to write to the SQLite database {one.path}: connect again"
    except OSError:
        pass
    return ""


def relock(fd: int, words: list[bytes]) -> None:
    """Takes a lock as /proc lists it: its kind, a word, READ or WRITE, and at last its range."""
    writing = words[2] == b"WRITE"
    if words[0] == b"FLOCK":
        fcntl.flock(fd, (fcntl.LOCK_EX if writing else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    elif words[0] in (b"POSIX", b"OFDLCK"):
        import struct

        start = int(words[-2])
        size = 0 if words[-1] == b"EOF" else int(words[-1]) + 1 - start
        kind = fcntl.F_WRLCK if writing else fcntl.F_RDLCK
        set_open_file_lock = 37  # which not every build of Python names
        command = fcntl.F_SETLK if words[0] == b"POSIX" else set_open_file_lock
        fcntl.fcntl(fd, command, struct.pack("hhqqi0q", kind, os.SEEK_SET, start, size, 0))
