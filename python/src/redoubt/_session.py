"""Python interpreters that remember."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from . import _arguments
from ._checks import Verify, spell_check
from ._errors import InvalidError
from ._link import Link
from ._operation import Awaiting, Blocking, operation
from ._record import each
from ._reports import Variable
from ._results import CellResult
from ._streams import OnText, Source


class _Session:
    def __init__(self, link: Link, name: str) -> None:
        self._link = link
        self.name = name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @operation
    async def run(
        self,
        code: str,
        *,
        timeout: float | None = None,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        max_output: int | None = None,
        atomic: bool = False,
        verify: Verify = None,
        check: bool = False,
    ) -> CellResult:
        """Runs a cell. An exception in it is the result's `error`, and is raised only by `check`.

        A timeout interrupts the cell and keeps the variables, unless the cell will not stop.
        An `atomic` cell that fails in any way is taken back, variables and files: the result has
        `rolled_back`, or else says why in `not_rolled_back`. So is one with `verify`, a command or
        a `Check`, if either fails: the result's `verification` tells.
        """
        if not isinstance(code, str):
            raise InvalidError(f"code must be text, not {type(code).__name__}")
        params: dict[str, object] = {
            "session": self.name,
            "code": code,
            "timeout_s": _arguments.timeout(timeout),
            "max_output": max_output,
            "atomic": atomic or None,
            "verify": spell_check(verify),
        }
        result = CellResult(await self._link.stream("python.run", params, on_stdout, on_stderr))
        return result.check() if check else result

    @operation
    async def set(self, values: Mapping[str, object] | None = None, /, **named: object) -> None:
        """Copies values in, as variables: whatever cloudpickle takes."""
        from . import _values

        if values is not None and not isinstance(values, Mapping):
            raise InvalidError("set takes names with their values", "write set(x=1)")
        variables, link = {**(values or {}), **named}, self._link
        params, pieces = await link.driver.offload(
            lambda: _values.encode(variables, link.sent_classes)
        )
        await link.call("python.set", {**params, "session": self.name}, Source(pieces))

    @operation
    async def get(self, name: str, *, classes: Iterable[type] = ()) -> Any:
        """Copies a variable out. Nothing that the sandbox sends can run code here.

        Instances of `classes`, and of classes that were sent in, may come back too.
        """
        from . import _values

        link, named = self._link, _values.check_classes(classes)
        params = _values.request(name, link.sent_classes, named)
        output, _ = await link.gather("python.get", {**params, "session": self.name})
        return await link.driver.offload(lambda: _values.decode(output, link.sent_classes, named))

    @operation
    async def variables(self) -> list[Variable]:
        """Lists the variables, with their types and sizes."""
        listed = await self._link.call("python.variables", {"session": self.name})
        return each(Variable)(listed.get("variables"))

    @operation
    async def interrupt(self) -> None:
        """Raises KeyboardInterrupt in the running cell, if there is one."""
        await self._link.call("python.interrupt", {"session": self.name})

    @operation
    async def reset(self) -> None:
        """Forgets every variable and import."""
        await self._link.call("python.reset", {"session": self.name})

    @operation
    async def close(self) -> None:
        """Ends the interpreter. To use the name again starts a new one."""
        await self._link.call("python.close", {"session": self.name})


class Session(_Session, Blocking):
    """A named interpreter, from `Sandbox.python`. Its calls run in turn."""


class AsyncSession(_Session, Awaiting):
    """A named interpreter, from `AsyncSandbox.python`. Its calls run in turn."""
