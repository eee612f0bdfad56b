"""Lets go of a process's shared mappings, and later maps them afresh at the same addresses."""

from __future__ import annotations

import fcntl
import os

from .descriptors import Copy, Descriptors, identity, is_deleted, slurp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Linux's values, on amd64 and arm64 alike.
READ, WRITE, EXECUTE = 1, 2, 4
SHARED, PRIVATE, FIXED, ANONYMOUS, NO_RESERVE = 1, 2, 0x10, 0x20, 0x4000
PROCMAP_QUERY, NEXT_SHARED = 0xC0686611, 0x18

libc: Any = None


class Mapping:
    """One that is shared."""

    def __init__(self, start: int, end: int, rights: int, offset: int, inode: int, path: str):
        self.start, self.size, self.rights = start, end - start, rights
        self.offset, self.inode, self.path = offset, inode, path
        self.device = False
        self.copy: Copy | None = None
        self.held: tuple[int, int] | None = None  # the file that is still mapped there, if any

    def map(self, rights: int, flags: int, fd: int = -1, offset: int = 0) -> None:
        global libc
        import ctypes

        if libc is None:
            libc = ctypes.CDLL(None, use_errno=True)
            libc.mmap.restype = ctypes.c_size_t
            libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
        if libc.mmap(self.start, self.size, rights, flags | FIXED, fd, offset) != self.start:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Mappings:
    """All of this process's that are shared."""

    def __init__(self, descriptors: Descriptors) -> None:
        self.descriptors = descriptors
        try:
            self.all = query()
        except OSError:
            self.all = parse()
        whole = set(descriptors.copies)
        locked = {one.path for one in descriptors.all if one.locks}  # a mapping keeps an flock
        for one in self.all:
            if is_deleted(one.path):
                one.copy = descriptors.copies.setdefault((one.path, one.inode), Copy(0))
                if (one.path, one.inode) not in whole:
                    copy_memory(one, one.copy, descriptors)
            elif not os.path.isfile(one.path):
                one.device = True
                descriptors.left_behind.append(f"the mapping of {one.path}")
            elif not one.rights & WRITE and one.path not in locked:
                # Nearly every process has one, of the C library's. To leave it spares ctypes.
                one.held = identity(os.stat(one.path))
                continue
            one.map(one.rights, PRIVATE | ANONYMOUS | NO_RESERVE)

    def reopen(self, shared: bool) -> list[str]:
        """Returns what could not be mapped. Unless shared, no write will reach a file."""
        notes = []
        for one in self.all:
            try:
                if one.held and not os.path.exists(one.path):
                    # As in a fork's new /tmp. What is mapped may be a file that its parent writes.
                    one.copy = self.descriptors.copies.setdefault((one.path, one.inode), Copy(0))
                    copy_memory(one, one.copy, self.descriptors)
                elif one.device or (one.held and one.held == identity(os.stat(one.path))):
                    continue
                mode = os.O_RDWR if shared and one.rights & WRITE else os.O_RDONLY
                fd = os.open(one.copy.path() if one.copy else one.path, mode | os.O_NONBLOCK)
                try:
                    one.map(one.rights, SHARED if shared else PRIVATE, fd, one.offset)
                finally:
                    os.close(fd)
            except OSError as error:
                notes.append(f"the mapping of {one.path}: {error.strerror}")
                one.map(0, PRIVATE | ANONYMOUS | NO_RESERVE)  # a crash is better than wrong data
        return notes


def query() -> list[Mapping]:
    """Asks for the shared ones alone, which saves 2 ms with pandas loaded. It takes Linux 6.11."""
    found: list[Mapping] = []
    maps = os.open("/proc/self/maps", os.O_RDONLY)
    try:
        end = 0
        while True:
            words = memoryview(bytearray(104)).cast("Q")  # a struct procmap_query
            words[0], words[1], words[2] = words.nbytes, NEXT_SHARED, end
            try:
                fcntl.ioctl(maps, PROCMAP_QUERY, words)
            except FileNotFoundError:
                return found
            start, end, rights, _, offset, inode = words[3:9]
            path = os.readlink(f"/proc/self/map_files/{start:x}-{end:x}")
            found.append(
                Mapping(start, end, rights & (READ | WRITE | EXECUTE), offset, inode, path)
            )
    finally:
        os.close(maps)


def parse() -> list[Mapping]:
    found = []
    for line in slurp("/proc/self/maps").split(b"\n"):
        if line.partition(b" ")[2][3:4] == b"s":
            span, letters, offset, _, inode, path = line.split(None, 5)
            start, end = (int(address, 16) for address in span.split(b"-"))
            rights = sum(bit for bit, c in zip((READ, WRITE, EXECUTE), letters) if c != ord("-"))
            name = os.fsdecode(path.replace(b"\\012", b"\n"))
            found.append(Mapping(start, end, rights, int(offset, 16), int(inode), name))
    return found


def copy_memory(one: Mapping, copy: Copy, descriptors: Descriptors) -> None:
    descriptors.reserve(one.size)
    copy.size = max(copy.size, one.offset + one.size)
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    try:
        copy.read(memory, one.start, one.size, one.offset)
    finally:
        os.close(memory)
