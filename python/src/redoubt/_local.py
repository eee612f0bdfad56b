"""Opens the caller's own paths, but never through a link that a sandbox could have made."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from ._errors import DeniedError, InvalidError
from ._writable import within

_MAX_LINKS = 40
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASSAGE = FOLDER | getattr(os, "O_PATH", 0)


class Place(NamedTuple):
    """A name in an open folder. It may have become a link since, so use it with O_NOFOLLOW."""

    folder: int
    name: str
    path: str


def _target(name: str, folder: int) -> str | None:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT):
            return None
        raise


def _steps(path: str) -> list[str]:
    return [step for step in reversed(path.split("/")) if step not in ("", ".")]


@contextlib.contextmanager
def locate(path: str, *, parents: bool = False) -> Iterator[Place]:
    """Walks a path by descriptors. With `parents`, it makes the folders above its last name."""
    steps = _steps(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
    name, links = ".", 0
    with contextlib.ExitStack() as opened:
        trail = [(os.open("/", _PASSAGE), "/")]
        opened.callback(os.close, trail[0][0])
        while steps:
            step, (fd, here) = steps.pop(), trail[-1]
            there = os.path.join(here, step)
            if step == "..":
                trail = trail[:-1] or trail
            elif (target := _target(step, fd)) is not None and (steps or not _is_magic(there)):
                if within(here):
                    raise DeniedError(
                        f"{there} is a link, in a folder that a sandbox can write",
                        "remove the link; or, if it is yours, name the place that it leads to",
                    )
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                trail = trail[:1] if os.path.isabs(target) else trail
                steps += _steps(target)
            elif steps:
                if parents:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(step, dir_fd=fd)
                trail.append((os.open(step, _PASSAGE, dir_fd=fd), there))
                opened.callback(os.close, trail[-1][0])
            else:
                name = step
        fd, here = trail[-1]
        yield Place(fd, name, os.path.normpath(os.path.join(here, name)))


def _is_magic(path: str) -> bool:
    """Only the kernel can follow the link behind /dev/stdin, which may name no file."""
    return path.startswith("/proc/") and os.path.dirname(path).endswith("/fd")


def open_file(path: str, flags: int) -> int:
    """An opener, for `open`."""
    with locate(path) as place:
        flags |= 0 if _is_magic(place.path) else os.O_NOFOLLOW
        if not within(os.path.dirname(place.path)):
            return os.open(place.name, flags, 0o666, dir_fd=place.folder)
        # A pipe that a sandbox left would keep the caller waiting for ever.
        fd = os.open(place.name, flags | os.O_NONBLOCK, 0o666, dir_fd=place.folder)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise InvalidError(f"{path} is not a regular file", "remove it, or use another name")
    return fd


def open_below(root: int, names: list[str]) -> int:
    """Opens a folder below another, through no link at all."""
    fd = os.dup(root)
    for name in names:
        try:
            below = os.open(name, FOLDER, dir_fd=fd)
        finally:
            os.close(fd)
        fd = below
    return fd
