"""Where a download is written. Nothing that the sandbox sends can reach outside the target.

The archive is parsed here, as it comes. The tarfile module would need all of it first, or a thread
to block, and reads extended headers of any size into memory.
"""

from __future__ import annotations

import contextlib
import os
import stat
import tarfile
from collections.abc import Callable, Generator, Iterator

from ._errors import ConflictError, DamagedError
from ._local import FOLDER

_MAX_EXTENSION = 1 << 20
_MAX_SKIPPED = 1000
_LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: b"path", tarfile.GNUTYPE_LONGLINK: b"linkpath"}

# A step of the parser yields how many bytes it can take, and is sent at least one of them.
_Step = Generator[int, memoryview, None]


def _temporary_name() -> str:
    return f".redoubt-{os.urandom(8).hex()}"


def _open_nameless(folder: int) -> int | None:
    """Returns a file that goes with this process, if the file system has such a thing."""
    if os.path.isdir("/proc/self/fd"):  # through which it gets its name
        with contextlib.suppress(OSError):
            return os.open(".", os.O_WRONLY | os.O_TMPFILE, 0o777, dir_fd=folder)
    return None


class NewFile:
    """A file that replaces its target only once it is whole, and keeps that one's mode."""

    def __init__(self, name: str, folder: int) -> None:
        self._name, self._folder = name, folder
        self._temporary = ""
        fd = _open_nameless(folder)
        if fd is None:
            self._temporary = _temporary_name()
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            fd = os.open(self._temporary, flags, 0o777, dir_fd=folder)
        self._file = open(fd, "wb")  # noqa: SIM115
        self._allowed = os.fstat(fd).st_mode & 0o777  # what the umask leaves
        os.fchmod(fd, 0o600)

    def write(self, piece: memoryview) -> None:
        self._file.write(piece)

    def finish(self, mode: int, modified: float | None = None) -> None:
        fd, folder = self._file.fileno(), self._folder
        self._file.flush()
        mode &= self._allowed
        with contextlib.suppress(FileNotFoundError):
            old = os.lstat(self._name, dir_fd=folder).st_mode
            mode = old & 0o777 if stat.S_ISREG(old) else mode
        os.fchmod(fd, mode)
        if modified is not None:
            with contextlib.suppress(OverflowError):
                os.utime(fd, (modified, modified))
        if not self._temporary:
            with contextlib.suppress(FileExistsError):
                os.link(f"/proc/self/fd/{fd}", self._name, dst_dir_fd=folder)
                return
            # Only a rename can replace, so the whole file has another name for an instant.
            self._temporary = _temporary_name()
            os.link(f"/proc/self/fd/{fd}", self._temporary, dst_dir_fd=folder)
        self._file.close()
        os.replace(self._temporary, self._name, src_dir_fd=folder, dst_dir_fd=folder)

    def close(self) -> None:
        """Leaves nothing behind, unless it was finished."""
        with contextlib.suppress(OSError):
            self._file.close()
        if self._temporary:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._temporary, dir_fd=self._folder)


class NewFolder:
    """Unpacks an archive into a folder. It never writes through a link, whoever made it."""

    def __init__(self, name: str, folder: int | None = None, mode: int = 0o777) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, mode & 0o777 | 0o700, dir_fd=folder)
        self.skipped: list[dict[str, str]] = []
        self._root = os.open(name, FOLDER, dir_fd=folder)
        self._ended = False
        self._parser = self._parse()
        self._wanted = next(self._parser)

    def write(self, piece: memoryview) -> None:
        while piece and not self._ended:
            part, piece = piece[: self._wanted], piece[self._wanted :]
            try:
                self._wanted = self._parser.send(part)
            except StopIteration:
                self._ended = True

    def finish(self, mode: int) -> None:
        if not self._ended:
            raise _malformed("it ends early")

    def close(self) -> None:
        self._parser.close()
        os.close(self._root)

    def _parse(self) -> _Step:
        extended: dict[bytes, bytes] = {}
        while True:
            block = bytearray()
            yield from _take(tarfile.BLOCKSIZE, block.extend)
            if not any(block):
                return
            member = _header(bytes(block), extended)
            if member.type == tarfile.XHDTYPE or member.type in _LONG_NAMES:
                if member.size > _MAX_EXTENSION:
                    raise _malformed("a header is too long")
                body = bytearray()
                yield from _take(member.size, body.extend)
                if member.type == tarfile.XHDTYPE:
                    extended = _records(bytes(body))
                else:
                    extended[_LONG_NAMES[member.type]] = bytes(body).rstrip(b"\0")
            else:
                extended = {}
                yield from self._member(member)
            yield from _take(-member.size % tarfile.BLOCKSIZE, len)

    def _member(self, member: tarfile.TarInfo) -> _Step:
        parts = [part for part in member.name.split("/") if part not in ("", ".")]
        if member.name.startswith("/") or ".." in parts or "\0" in member.name + member.linkname:
            raise _malformed(f"{member.name!r:.200} is not a name inside the folder")
        if parts and member.type in (tarfile.REGTYPE, tarfile.AREGTYPE):
            with self._folder(parts[:-1]) as fd, contextlib.closing(NewFile(parts[-1], fd)) as new:
                yield from _take(member.size, new.write)
                new.finish(member.mode, member.mtime)
            return
        yield from _take(member.size, len)
        if member.isdir():
            with self._folder(parts, member.mode & 0o777 | 0o700):
                pass
        elif not (parts and member.issym()):
            self._skip(member, "it is no file, folder or link")
        elif _stays_inside(member.linkname, depth=len(parts) - 1):
            self._link(parts, member.linkname)
        else:
            self._skip(member, "it is a link that may lead out of the folder")

    def _skip(self, member: tarfile.TarInfo, why: str) -> None:
        if len(self.skipped) < _MAX_SKIPPED:
            self.skipped.append({"path": member.name[:4096], "why": why})

    def _link(self, parts: list[str], target: str) -> None:
        with self._folder(parts[:-1]) as fd:
            os.symlink(target, temporary := _temporary_name(), dir_fd=fd)
            try:
                os.replace(temporary, parts[-1], src_dir_fd=fd, dst_dir_fd=fd)
            except OSError:
                os.unlink(temporary, dir_fd=fd)
                raise

    @contextlib.contextmanager
    def _folder(self, parts: list[str], mode: int = 0o777) -> Iterator[int]:
        fd = os.dup(self._root)
        try:
            for part in parts:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, mode, dir_fd=fd)
                fd, above = os.open(part, FOLDER, dir_fd=fd), fd
                os.close(above)
            yield fd
        except (NotADirectoryError, IsADirectoryError) as error:
            raise ConflictError(
                f"{error.filename2 or error.filename} is a folder on one side only",
                "remove it from the local folder, or download to a new one",
            ) from error
        finally:
            os.close(fd)


def _take(size: int, use: Callable[[memoryview], object]) -> _Step:
    while size:
        piece = yield size
        size -= len(piece)
        use(piece)


def _stays_inside(target: str, depth: int) -> bool:
    """Only a leading `..` can be judged: a later one may follow another link."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    up = parts.count("..")
    return target[:1] not in ("", "/") and up <= depth and parts[:up] == [".."] * up


def _header(block: bytes, extended: dict[bytes, bytes]) -> tarfile.TarInfo:
    try:
        member = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        member.size = int(extended.get(b"size", member.size))
    except (tarfile.HeaderError, ValueError) as error:
        raise _malformed(str(error)) from error
    if member.size < 0:
        raise _malformed("a size is negative")
    member.name = os.fsdecode(extended.get(b"path", b"")) or member.name
    member.linkname = os.fsdecode(extended.get(b"linkpath", b"")) or member.linkname
    return member


def _records(body: bytes) -> dict[bytes, bytes]:
    """Reads the lines of an extended header, each `LENGTH KEY=VALUE`."""
    records, start = {}, 0
    while start < len(body):
        digits = body[start : start + 8].partition(b" ")[0]
        if not digits.isdigit() or int(digits) <= len(digits):
            raise _malformed("an extended header makes no sense")
        key, _, value = body[start + len(digits) + 1 : start + int(digits) - 1].partition(b"=")
        records[key] = value
        start += int(digits)
    return records


def _malformed(why: str) -> DamagedError:
    return DamagedError(
        f"the sandbox sent a bad archive: {why}", "do not trust this sandbox; make a new one"
    )
