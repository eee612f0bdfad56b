"""A sandbox's checkpoints, restores and diffs."""

from __future__ import annotations

import binascii

from . import _arguments
from ._arguments import Paths
from ._errors import InvalidError
from ._frames import AnyPath
from ._history import Checkpoint, Diff, Restore
from ._link import Link
from ._operation import operation
from ._record import each
from ._steps import History


def checkpoint_id(checkpoint: Checkpoint | str | None) -> str | None:
    return checkpoint.id if isinstance(checkpoint, Checkpoint) else checkpoint


def pickler_source() -> str:
    """With this a sandbox that lacks cloudpickle can save the functions and classes of cells."""
    from ._pickling import cloudpickle_source

    return cloudpickle_source()


class State:
    _link: Link

    @operation
    async def checkpoint(
        self, label: str | None = None, *, durable: bool = False, full: bool = False
    ) -> Checkpoint:
        """Saves the files, the sessions' memory and which packages are installed.

        Running work is paused meanwhile, and a session in the middle of a cell is not captured.
        Memory lasts as long as the sandbox, unless `durable` also saves the variables to disk.
        `full` looks at every file, to catch a change that the kernel does not report.
        """
        params: dict[str, object] = {"label": label, "durable": durable, "full": full}
        if durable:
            params["cloudpickle"] = await self._link.driver.offload(pickler_source)
        return Checkpoint(await self._link.call("state.checkpoint", params))

    @operation
    async def checkpoints(self, *, auto: bool = False) -> list[Checkpoint]:
        """Lists the checkpoints that were asked for, newest first; with `auto`, all of them."""
        listed = await self._link.call("state.list", {"auto": auto})
        return each(Checkpoint)(listed.get("checkpoints"))

    @operation
    async def history(
        self, limit: int = 20, *, before: int | None = None, reads: bool = False
    ) -> History:
        """Returns the last steps: how each ended, what it changed, and the checkpoint before it.

        `before` is a step's id, to go further back. `reads` adds the calls that only read.
        """
        params = {"limit": limit, "before": before, "all": reads}
        return History(await self._link.call("state.history", params))

    @operation
    async def diff(
        self,
        since: Checkpoint | str | None = None,
        until: Checkpoint | str | None = None,
        *,
        path: AnyPath | None = None,
        ignored: bool = False,
        variables: bool | None = None,
    ) -> Diff:
        """Returns what changed: by default, from the last checkpoint to the present.

        The patch leaves out what git ignores, unless `ignored`. Variables are compared unless
        there is a `path`, or `variables` is False.
        """
        params = {
            "from": checkpoint_id(since),
            "to": checkpoint_id(until),
            "path": _arguments.path(path),
            "all": ignored,
            "variables": path is None if variables is None else variables,
            "stream": True,
        }
        patch, result = await self._link.gather("fs.diff", params)
        try:
            result["diff"] = patch.decode()
        except UnicodeDecodeError:
            result["diff"] = {"base64": binascii.b2a_base64(patch, newline=False).decode()}
        return Diff(result)

    @operation
    async def restore(
        self,
        checkpoint: Checkpoint | str,
        *,
        paths: Paths | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Restore:
        """Goes to a checkpoint, an id, a label or "latest": files, memory and packages.

        The present is saved first. While another call runs it is refused, unless `force`. With
        `paths`, only those files change. The result's `sessions` say what became of each.
        """
        if not checkpoint:
            raise InvalidError("there is no checkpoint to restore", 'pass one, or "latest"')
        chosen = _arguments.paths(paths)
        if chosen == []:
            raise InvalidError("there are no paths to restore", "pass None to restore everything")
        params = {"checkpoint_id": checkpoint_id(checkpoint), "force": force, "dry_run": dry_run}
        return Restore(await self._link.call("state.restore", {**params, "paths": chosen}))
