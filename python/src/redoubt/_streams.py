"""What a call reads its input from, and hands its output to."""

from __future__ import annotations

import codecs
import io
import os
import select
import stat
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import IO, Union

from ._drivers import Driver
from ._errors import InvalidError, RedoubtError, from_os_error
from ._frames import MAX_PIECE

Bytes = Union[bytes, bytearray, memoryview]
Input = Union[str, Bytes, IO[bytes], IO[str]]
OnText = Callable[[str], object]
Sink = Callable[[memoryview], Awaitable[None]]


class Source:
    """A call's input, in pieces that each fit a frame."""

    def __init__(self, pieces: Iterable[Bytes], *, slow: bool = False, fd: int | None = None):
        """`slow` pieces may block to make. An empty piece means: wait until `fd` is readable."""
        self._pieces = _cut(pieces)
        self._slow = slow
        self.fd = fd

    async def take(self, driver: Driver) -> memoryview | None:
        """Returns the next piece, or None at the end."""
        return await driver.offload(self._next) if self._slow else self._next()

    def _next(self) -> memoryview | None:
        try:
            return next(self._pieces, None)
        except RedoubtError:
            raise
        except OSError as error:
            raise from_os_error(error, f"cannot read {error.filename or 'the input'}") from error


def _cut(pieces: Iterable[Bytes]) -> Iterator[memoryview]:
    for piece in pieces:
        view = memoryview(piece)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(bytes(view))
        for start in range(0, len(view) or 1, MAX_PIECE):
            yield view[start : start + MAX_PIECE]


def source(data: Input, what: str) -> Source:
    """Returns the source for text, bytes or an open file."""
    if isinstance(data, str):
        return Source([utf8(data, what)])
    if isinstance(data, (bytes, bytearray, memoryview)):
        return Source([data])
    if not hasattr(data, "read"):
        raise InvalidError(f"{what} must be text, bytes or an open file, not {type(data).__name__}")
    if getattr(data, "closed", False):
        raise InvalidError(f"{what} is a file that has been closed")
    binary = getattr(data, "buffer", data)
    raw = getattr(binary, "raw", binary)
    if isinstance(raw, io.FileIO) and (
        raw.isatty() or stat.S_IFMT(os.fstat(raw.fileno()).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)
    ):
        return Source(_read_pipe(binary, raw), fd=raw.fileno())
    return Source(_read_file(data, what), slow=True)


def utf8(text: str, what: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidError(f"{what} is not valid text: {error}", "pass bytes") from error


def _read_file(file: IO[bytes] | IO[str], what: str) -> Iterator[bytes]:
    while piece := file.read(MAX_PIECE):
        yield utf8(piece, what) if isinstance(piece, str) else piece


def _read_pipe(file: object, raw: io.FileIO) -> Iterator[bytes]:
    """Never blocks: whoever writes the pipe may be waiting to see the command's output."""
    fd = raw.fileno()
    if isinstance(file, io.BufferedReader):
        # The only way to get what it has read ahead, without waiting if that is nothing.
        blocking = os.get_blocking(fd)
        os.set_blocking(fd, False)
        try:
            ahead = file.read1(MAX_PIECE)
        finally:
            os.set_blocking(fd, blocking)
        yield ahead or b""
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    while True:
        if not poll.poll(0):
            yield b""
        elif piece := os.read(fd, 64 << 10):
            yield piece
        else:
            return


def decoder() -> codecs.IncrementalDecoder:
    """Returns a decoder that holds a character back until all of it has come."""
    return codecs.getincrementaldecoder("utf-8")("replace")


class TextSink:
    """Hands output to a callback, in whole characters."""

    def __init__(self, callback: OnText, driver: Driver) -> None:
        if not callable(callback):
            raise InvalidError(f"{callback!r:.60} is not a function", "pass one such as print")
        self._callback = callback
        self._driver = driver
        self._decoder = decoder()

    async def __call__(self, piece: Bytes, final: bool = False) -> None:
        if text := self._decoder.decode(piece, final):
            returned = self._callback(text)
            # A task that the callback started is its own affair; a bare coroutine has not begun.
            if isinstance(returned, Awaitable) and not hasattr(returned, "add_done_callback"):
                await self._driver.settle(returned)
