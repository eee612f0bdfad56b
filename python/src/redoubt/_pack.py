"""Turns a folder of the caller's into a tar stream, a piece at a time."""

from __future__ import annotations

import os
import stat
import tarfile
from collections.abc import Iterator

from ._errors import ConflictError
from ._frames import MAX_PIECE
from ._local import open_below

_BATCH = 256 << 10


def pack(folder: int, skipped: list[dict[str, str]]) -> Iterator[bytes]:
    """Yields the archive. Links are sent as links, so nothing outside the folder is ever read."""
    batch = bytearray()
    for piece in _members(folder, skipped):
        batch += piece
        if len(batch) >= _BATCH:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch) + bytes(2 * tarfile.BLOCKSIZE)


def _members(folder: int, skipped: list[dict[str, str]]) -> Iterator[bytes]:
    pending: list[list[str]] = [[]]
    while pending:
        below = pending.pop()
        fd = open_below(folder, below)
        try:
            for name in sorted(os.listdir(fd)):
                member = tarfile.TarInfo(os.path.join(*below, name))
                found = os.lstat(name, dir_fd=fd)
                member.mode, member.mtime = found.st_mode & 0o777, int(found.st_mtime)
                if stat.S_ISDIR(found.st_mode):
                    member.type = tarfile.DIRTYPE
                    pending.append([*below, name])
                elif stat.S_ISLNK(found.st_mode):
                    member.type, member.linkname = tarfile.SYMTYPE, os.readlink(name, dir_fd=fd)
                elif stat.S_ISREG(found.st_mode):
                    member.size = found.st_size
                else:
                    skipped.append({"path": member.name, "why": "it is no file, folder or link"})
                    continue
                yield member.tobuf(tarfile.GNU_FORMAT)
                if member.size:
                    yield from _content(fd, member.name, member.size)
        finally:
            os.close(fd)


def _content(folder: int, path: str, size: int) -> Iterator[bytes]:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(os.path.basename(path), flags, dir_fd=folder), "rb", 0) as file:
        left = size
        while left:
            piece = file.read(min(left, MAX_PIECE))
            if not piece:
                raise ConflictError(
                    f"{path} shrank while it was read", "stop whatever writes to it, then try again"
                )
            left -= len(piece)
            yield piece
    yield bytes(-size % tarfile.BLOCKSIZE)
