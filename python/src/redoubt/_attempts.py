"""Work that is kept only if it passes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from . import _arguments
from ._checks import TestRun, Verification, Verify, spell_check
from ._errors import InvalidError, RedoubtError
from ._frames import AnyPath
from ._link import ATTEMPTS, Link, Membership, Resume
from ._operation import Blocking, finish, operation

if TYPE_CHECKING:
    from typing_extensions import Self


class Attempt:
    """A block of calls that is rolled back if it raises or its check fails: see `Sandbox.attempt`.

    Use `with` for a `Sandbox`, and `async with` for an `AsyncSandbox`.
    """

    def __init__(self, link: Link, params: Mapping[str, object], blocking: bool) -> None:
        self._link, self._params, self._blocking = link, params, blocking
        self._open: tuple[Resume, Membership, Mapping[str, Membership]] | None = None
        self._verification: Verification | None = None

    @property
    def verification(self) -> Verification:
        """What the check found, and what was done about it."""
        if self._verification is None:
            raise InvalidError("the attempt has not ended", "ask after its `with` block")
        return self._verification

    @property
    def passed(self) -> bool:
        """Whether the block ended without an exception, and the check passed."""
        return self.verification.passed

    @property
    def rolled_back(self) -> bool:
        """Whether the files and the sessions are as before it."""
        return self.verification.rolled_back

    def __repr__(self) -> str:
        return f"<Attempt {self._verification or 'that has not ended'}>"

    async def __aenter__(self) -> Self:
        if self._open:
            raise InvalidError("the attempt is already open", "call attempt() for another")
        begun, resume = await self._link.suspend("state.attempt", self._params)
        own = Membership(begun["attempt"])
        self._open, self._verification = (resume, own, ATTEMPTS.get()), None
        ATTEMPTS.set({**ATTEMPTS.get(), self._link.opened["id"]: own})
        return self

    async def __aexit__(self, raised: object, *_: object) -> None:
        if self._open is None:
            return
        (resume, own, outer), self._open = self._open, None
        own.attempt = ""
        ATTEMPTS.set(outer)
        try:
            self._verification = Verification(await resume(b"" if raised else b"done"))
        except RedoubtError:
            if not raised:  # or else that is the one to tell
                raise

    def __enter__(self) -> Self:
        if not self._blocking:
            raise InvalidError("an AsyncSandbox's attempt must be awaited", "write `async with`")
        return finish(self.__aenter__())

    def __exit__(self, *exception: object) -> None:
        finish(self.__aexit__(*exception))


class Attempts:
    _link: Link

    def attempt(self, verify: Verify = None, *, label: str | None = None) -> Attempt:
        """Makes the calls of a `with` block one step, which is kept only if `verify` then passes.

        If it does not, or the block raises, files, variables and packages are rolled back. A failed
        check is not raised: look at `passed`. Attempts nest up to 5 deep. The block's calls are
        those of its thread, and of the tasks that it starts.
        """
        params = {"verify": spell_check(verify), "label": label}
        return Attempt(self._link, params, isinstance(self, Blocking))

    @operation
    async def test(
        self,
        command: str = "pytest",
        *,
        report: AnyPath | None = None,
        min_tests: int | None = None,
        cwd: AnyPath | None = None,
        env: Mapping[str, AnyPath] | None = None,
        timeout: float | None = None,
    ) -> TestRun:
        """Runs a line of shell code, counts the tests that it runs, and names those that fail.

        pytest and go test are counted wherever it starts them. For any other runner, `report` is
        the path or glob of the JUnit XML that it writes.
        """
        params = _arguments.command(command, cwd, env, timeout, False, None)
        params |= {"report": _arguments.path(report), "min_tests": min_tests}
        return TestRun(await self._link.call("verify.test", params))
