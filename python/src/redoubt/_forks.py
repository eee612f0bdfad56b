"""A sandbox's forks."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _arguments
from ._arguments import Paths
from ._errors import InvalidError, SandboxWarning
from ._history import Checkpoint, RestoredSession
from ._link import Link, callers_level
from ._operation import operation
from ._printable import printable
from ._record import Field, Record, each, file_name, integer, optional, text
from ._state import checkpoint_id, pickler_source

if TYPE_CHECKING:
    from typing_extensions import Self


class Origin(Record):
    """How a fork began."""

    checkpoint = Field(Checkpoint)
    """Its first, which equals the one that it was forked from."""
    sessions = Field(each(RestoredSession))
    warnings = Field(each(text))


class Merge(Record):
    """What a merge did, or would do."""

    _always = ("files_changed",)

    saved = Field(text)
    """The checkpoint to restore to take it back."""
    files_changed = Field(integer)
    files = Field(each(file_name))
    warnings = Field(each(text))


class Forks:
    _link: Link
    _attach: Callable[[Link], None]

    @property
    def origin(self) -> Origin | None:
        """How it began, if it is a fork."""
        opened = self._link.opened
        return Origin(opened) if "checkpoint" in opened else None

    @property
    def last_checkpoint(self) -> Checkpoint | None:
        """The files that a closed fork ended with. Its parent can restore them, or fork them."""
        return optional(Checkpoint)(self._link.ending.get("checkpoint"))

    @operation
    async def fork(
        self,
        checkpoint: Checkpoint | str | None = None,
        *,
        separate: bool = False,
        copy: bool = False,
    ) -> Self:
        """Returns a new sandbox with its own copy of the files and the sessions, to be closed.

        It starts from the present, or from a checkpoint, and may outlive this one. `separate`
        copies the variables and not the interpreters, so that neither sandbox's code could reach
        the other even on purpose. `copy` copies all files at once, in place of an overlay.
        """
        link = self._link
        source = None if link.has_forked else await link.driver.offload(pickler_source)
        params = {"checkpoint_id": checkpoint_id(checkpoint), "separate": separate, "copy": copy}
        fork = object.__new__(type(self))
        fork._attach(await link.fork({**params, "cloudpickle": source}))
        for message in Origin(fork._link.opened).warnings:
            warnings.warn(printable(message), SandboxWarning, stacklevel=callers_level())
        return fork

    @operation
    async def merge(
        self,
        fork: Forks,
        *,
        paths: Paths | None = None,
        ignored: bool = False,
        force: bool = False,
        dry_run: bool = False,
    ) -> Merge:
        """Brings in what a fork, open or closed, has changed in its files. Variables stay.

        If both changed a file, nothing is merged, unless `force` settles it for the fork. `.git`
        and what git ignores are left out, unless `ignored`.
        """
        if not isinstance(fork, Forks):
            raise InvalidError("only a fork can be merged", "pass what fork() returned")
        own, other = self._link.require_started(), fork._link.require_started()
        if fork.origin is not None and other is not own:
            raise InvalidError("that is a fork of another sandbox", "merge it into its own parent")
        # Of one that a client has looked up, only the gateway knows whether it is a fork.
        if fork.origin is None and (other is own or not (own.is_gateway and other.is_gateway)):
            raise InvalidError("only a fork can be merged", "pass what fork() returned")
        chosen = _arguments.paths(paths)
        if chosen == []:
            raise InvalidError("there are no paths to merge", "pass None to merge everything")
        params = {"fork": fork._link.opened["id"], "paths": chosen, "all": ignored}
        return Merge(
            await self._link.call("sandbox.merge", {**params, "force": force, "dry_run": dry_run})
        )

    @operation
    async def pull(
        self, *, paths: Paths | None = None, force: bool = False, dry_run: bool = False
    ) -> Merge:
        """Brings a pod's changes back to the local folder that it was filled from, as `close` does.

        If both changed a file, nothing is touched, unless `force` settles it for the sandbox.
        Where the folder is mounted, the changes are there already.
        """
        chosen = _arguments.paths(paths)
        if chosen == []:
            raise InvalidError("there are no paths to bring back", "pass None for everything")
        params = {"paths": chosen, "force": force, "dry_run": dry_run}
        return Merge(await self._link.call("sandbox.pull", params))
