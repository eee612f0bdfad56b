"""A sandbox's files, reached from inside it."""

from __future__ import annotations

import builtins
import contextlib
import os
from collections.abc import Iterator
from typing import Any

from . import _frames, _streams
from ._checks import Verify, require, spell_check
from ._errors import InvalidError, NotFoundError, RedoubtError, TooLargeError, from_os_error
from ._frames import AnyPath, spell, unspell
from ._link import Link
from ._local import FOLDER, locate, open_file
from ._operation import Awaiting, Blocking, operation
from ._record import each, file_name, integer, text
from ._reports import FileInfo, Transfer
from ._writable import within

_PAGE = 10_000
_MAX_LISTED = 1_000_000


@contextlib.contextmanager
def _locally(action: str) -> Iterator[None]:
    """Puts a failure with the caller's own files into the family."""
    try:
        yield
    except RedoubtError:
        raise
    except OSError as error:
        raise from_os_error(error, action) from error


def _local_path(path: AnyPath) -> str:
    if not unspell(spell(path)) or "\0" in os.fsdecode(path):
        raise InvalidError(f"{path!r:.60} is not a path")
    return os.path.expanduser(os.fsdecode(path))


def _content(data: str | bytes) -> object:
    if isinstance(data, str):
        return spell(_streams.utf8(data, "the text"))
    if isinstance(data, (bytes, bytearray, memoryview)):
        return spell(bytes(data))
    raise InvalidError(f"expected text or bytes, not {type(data).__name__}")


class _Files:
    def __init__(self, link: Link) -> None:
        self._link = link

    def _on_host(self, path: AnyPath) -> str:
        """Returns where a path of the sandbox's lies here, if it is a shared one."""
        name = file_name(spell(path))
        if "\0" in name or name.partition("/")[0] == "~":
            return ""
        return os.path.realpath(os.path.join(file_name(self._link.opened.get("workspace")), name))

    def _refuse_nesting(self, folder: str, copy: str) -> None:
        """A copy that shows up in its own source would be copied again, until the disk is full."""
        if folder and within(copy, self._link.writable) and within(copy, (folder,)):
            raise InvalidError(
                f"cannot copy {folder} into itself, at {copy}", "put the copy outside that folder"
            )

    @operation
    async def read(
        self,
        path: AnyPath,
        *,
        start_line: int | None = None,
        end_line: int | None = None,
        encoding: str = "utf-8",
        errors: str = "strict",
    ) -> str:
        """Returns a file's text, or some lines of it: counted from 1, both ends included."""
        params = {"path": spell(path), "start_line": start_line, "end_line": end_line}
        found = await self._link.call("fs.read", params)
        if str(found.get("encoding")).startswith("utf-16"):
            encoding = "utf-8"  # the guest has decoded it
        try:
            return unspell(found.get("content")).decode(encoding, errors)
        except (UnicodeError, LookupError) as error:
            raise InvalidError(
                f"cannot read {os.fsdecode(path)} as text: {error}",
                'use read_bytes, name its encoding, or pass errors="replace"',
            ) from error

    @operation
    async def read_bytes(self, path: AnyPath) -> bytes:
        """Returns all of a file. For one that should not be in memory, there is `download`."""
        return bytes((await self._link.gather("fs.download", {"path": spell(path)}))[0])

    @operation
    async def write(
        self, path: AnyPath, data: _streams.Input, *, mode: int | None = None, verify: Verify = None
    ) -> int:
        """Replaces or makes a file, and the folders above it. Returns how many bytes it wrote.

        If `verify`, a command or a `Check`, fails, it rolls back and raises `CheckFailedError`.
        """
        if mode == 0:  # which the protocol reads as no mode at all
            raise InvalidError("a file cannot be written with mode 0", "use 0o600, or run chmod")
        check = spell_check(verify)
        params = {"path": spell(path), "mode": mode, "create_dirs": True, "verify": check}
        written = await self._link.call("fs.upload", params, _streams.source(data, "the content"))
        require(written)
        return integer(written.get("bytes"))

    @operation
    async def append(self, path: AnyPath, data: str | bytes) -> None:
        """Adds to the end of a file, which it makes if there is none."""
        params = {"path": spell(path), "content": _content(data), "create_dirs": True}
        await self._link.call("fs.write", {**params, "mode": "append"})

    @operation
    async def edit(
        self, path: AnyPath, old: str | bytes, new: str | bytes, *, verify: Verify = None
    ) -> str:
        """Replaces `old`, which must occur just once. Returns the diff. For `verify`, see write."""
        params = {"path": spell(path), "search": _content(old), "replace": _content(new)}
        how = {"mode": "search_replace", "verify": spell_check(verify)}
        edited = await self._link.call("fs.write", {**params, **how})
        require(edited)
        return text(edited.get("diff"))

    @operation
    async def list(
        self,
        path: AnyPath = ".",
        *,
        recursive: bool = False,
        pattern: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[FileInfo]:
        """Lists a folder by name: all of it, or the first `limit` entries that match a glob."""
        params: dict[str, object] = {"path": spell(path), "recursive": recursive}
        entries: builtins.list[Any] = []
        while limit is None or len(entries) != limit:
            size = _PAGE if limit is None else min(_PAGE, limit - len(entries))
            page = await self._link.call("fs.list", {**params, "pattern": pattern, "limit": size})
            entries += page.get("entries") or ()
            if not (page.get("truncated") and page.get("entries")):
                break
            if len(entries) > _MAX_LISTED:
                raise TooLargeError(
                    f"there are more than {_MAX_LISTED:,} entries", "pass a pattern or a limit"
                )
            params["after"] = entries[-1]["path"]
        return each(FileInfo)(entries)

    @operation
    async def stat(self, path: AnyPath, *, follow_symlinks: bool = True) -> FileInfo:
        """Describes a file, a folder or a link."""
        params = {"path": spell(path), "no_follow": not follow_symlinks}
        return FileInfo(await self._link.call("fs.stat", params))

    @operation
    async def exists(self, path: AnyPath) -> bool:
        """Says whether the sandbox finds anything at a path."""
        try:
            await self._link.call("fs.stat", {"path": spell(path)})
        except NotFoundError:
            return False
        return True

    @operation
    async def mkdir(self, path: AnyPath, *, parents: bool = True) -> None:
        """Makes a folder. With `parents`, it and those above it may or may not exist."""
        await self._link.call("fs.mkdir", {"path": spell(path), "parents": parents})

    @operation
    async def move(self, source: AnyPath, target: AnyPath, *, overwrite: bool = False) -> None:
        """Gives a file or a folder a new name."""
        params = {"source": spell(source), "target": spell(target), "overwrite": overwrite}
        await self._link.call("fs.move", params)

    @operation
    async def remove(self, path: AnyPath, *, recursive: bool = False) -> None:
        """Removes a file, a link or a folder, which must be empty unless `recursive`."""
        await self._link.call("fs.remove", {"path": spell(path), "recursive": recursive})

    @operation
    async def upload(self, local: AnyPath, path: AnyPath | None = None) -> Transfer:
        """Copies a file or a folder of any size in: by default to the workspace, under its name.

        `path` is the copy's own name. A folder is merged into one that is there.
        """
        local = _local_path(local)
        target = os.path.basename(os.path.abspath(local)) if path is None else path
        params: dict[str, object] = {"path": spell(target), "create_dirs": True}
        if os.path.isdir(local):
            from ._pack import pack

            skipped: builtins.list[dict[str, str]] = []
            with _locally(f"cannot upload {local}"), locate(local) as place:
                if (copy := self._on_host(target)) != place.path:
                    self._refuse_nesting(place.path, copy)
                folder = os.open(place.name, FOLDER, dir_fd=place.folder)
            try:
                source = _streams.Source(pack(folder, skipped), slow=True)
                sent = await self._link.call("fs.upload", {**params, "archive": True}, source)
            finally:
                os.close(folder)
            return Transfer({**sent, "skipped": [*(sent.get("skipped") or ()), *skipped]})
        with _locally(f"cannot upload {local}"), open(local, "rb", 0, opener=open_file) as file:
            params["mode"] = os.fstat(file.fileno()).st_mode & 0o777
            source = _streams.source(file, local)
            return Transfer(await self._link.call("fs.upload", params, source))

    @operation
    async def download(self, path: AnyPath, local: AnyPath) -> Transfer:
        """Copies a file or a folder of any size out. `local` is the copy's own name.

        A folder is merged into one that is there. A file is replaced only by a whole one. Links
        that may lead out of the folder are left out, and listed in `skipped`.
        """
        from ._landing import NewFile, NewFolder

        link, local = self._link, _local_path(local)
        found = FileInfo(await link.call("fs.stat", {"path": spell(path)}))
        is_folder = found.is_dir
        if os.path.exists(local) and not (os.path.isdir if is_folder else os.path.isfile)(local):
            kind = "folder" if is_folder else "file"
            raise InvalidError(
                f"{os.fsdecode(path)} is a {kind}, and {local} is not",
                "give the name that the copy is to have",
            )
        if is_folder:
            self._refuse_nesting(self._on_host(path), os.path.realpath(local))
        with _locally(f"cannot download to {local}"), locate(local, parents=True) as (at, name, _):
            landing = NewFolder(name, at, found.mode) if is_folder else NewFile(name, at)
            with contextlib.closing(landing):

                async def land(piece: memoryview) -> None:
                    await link.driver.offload(lambda: landing.write(piece))

                params = {"path": spell(path), "archive": is_folder}
                got = await link.call("fs.download", params, None, {_frames.DATA: land})
                landing.finish(integer(got.get("mode")))
        skipped = [*(got.get("skipped") or ()), *getattr(landing, "skipped", ())]
        return Transfer({**got, "skipped": skipped})


class Files(_Files, Blocking):
    """`Sandbox.files`. A path is absolute, starts with `~/`, or is relative to the workspace."""


class AsyncFiles(_Files, Awaiting):
    """`AsyncSandbox.files`. Paths are as for `Files`."""
