"""Checks, and what they found."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Union

from . import _arguments
from ._errors import CheckFailedError, InvalidError
from ._frames import AnyPath, spell
from ._printable import printable
from ._record import Field, Record, each, file_name, integer, optional, text


class Check:
    """What must hold after some work, and what to do if it does not.

    Give one of: a shell `command`; `tests`, a command that runs at least `min_tests` passing ones
    (1); a `python` expression, for a `session`; and an app's `primitive`, with its `params`.
    `on_failure` rolls the work back (the default), tries it again up to `retries` times, or
    escalates, which keeps the changes and warns.
    """

    def __init__(
        self,
        command: str | None = None,
        *,
        tests: str | None = None,
        min_tests: int | None = None,
        report: AnyPath | None = None,
        python: str | None = None,
        session: str | None = None,
        primitive: str | None = None,
        params: Mapping[str, object] | None = None,
        timeout: float | None = None,
        on_failure: Literal["rollback", "retry", "escalate"] | None = None,
        retries: int | None = None,
    ) -> None:
        fields = {
            "command": None if command is None else spell(command, "a command"),
            "tests": None if tests is None else spell(tests, "a command"),
            "min_tests": min_tests,
            "report": _arguments.path(report),
            "python": python,
            "session": session,
            "primitive": primitive,
            "params": params,
            "timeout_s": _arguments.timeout(timeout),
            "on_failure": on_failure,
            "retries": retries,
        }
        self._fields = {name: value for name, value in fields.items() if value is not None}

    def __repr__(self) -> str:
        return f"<Check {self._fields}>"


Verify = Union[str, Check, None]


def spell_check(verify: Verify) -> dict[str, object] | None:
    """Returns the parameter for a `verify` keyword."""
    if isinstance(verify, str):
        verify = Check(verify)
    if verify is not None and not isinstance(verify, Check):
        raise InvalidError(f"verify must be a command or a Check, not {type(verify).__name__}")
    return None if verify is None else verify._fields


class FailingTest(Record):
    """A test, or a file or package whose tests could not be run."""

    name = Field(text)
    message = Field(text)


class TestCounts(Record):
    """How some tests ended. Unless they were `counted`, the numbers are None."""

    __test__ = False  # or pytest would look for tests in it

    counted = Field(bool)
    total = Field(optional(integer))
    passes = Field(optional(integer))
    failures = Field(optional(integer))
    errors = Field(optional(integer))
    skipped = Field(optional(integer))
    failing = Field(each(FailingTest))
    """The first 100."""

    def __init__(self, raw: Mapping[str, Any]) -> None:
        numbers = () if raw.get("counted") else ("total", "passes", "failures", "errors", "skipped")
        super().__init__({name: value for name, value in raw.items() if name not in numbers})


class TestRun(TestCounts):
    """How a command that runs tests ended."""

    _always, _quiet = ("passed",), ("output", "summary")

    passed = Field(bool)
    """Whether it exited with 0, no test is known to have failed, and enough passed."""
    exit_code = Field(integer)
    timed_out = Field(bool)
    summary = Field(text)
    output = Field(text)


class Verification(Record):
    """How checked work ended, after its last try."""

    _always, _quiet = ("passed",), ("output", "uncovered", "checkpoint", "saved")

    passed = Field(bool)
    """Whether the work succeeded, and so did its check if it had one."""
    outcome = Field(text)
    """The check's: passed, failed, timeout, error, or skipped if it was not run."""
    summary = Field(text)
    output = Field(text)
    tests = Field(optional(TestCounts))
    attempts = Field(integer)
    rolled_back = Field(bool)
    escalated = Field(bool)
    """Whether the changes were kept: as asked, or for the reason in `not_rolled_back`."""
    not_rolled_back = Field(text)
    checkpoint = Field(text, "checkpoint_id")
    """Has the files from before the work."""
    saved = Field(text)
    """The checkpoint that has them from just before the rollback."""
    restored_files = Field(each(file_name))
    uncovered = Field(each(file_name))
    """Where the work could have left something that the rollback does not reach."""
    warnings = Field(each(text))

    def check(self) -> Verification:
        """Raises `CheckFailedError` unless it `passed`."""
        if self.passed:
            return self
        fate = "the work was rolled back" if self.rolled_back else "the changes are kept"
        lines = (f"the check did not pass: {self.summary}", self.output.strip()[-2000:], fate)
        error = CheckFailedError("\n".join(filter(None, lines)), printable(self.not_rolled_back))
        error.result = self
        raise error


def require(result: Mapping[str, Any]) -> None:
    """Raises for a failed check, on behalf of a method whose result has no room for one."""
    if "check" in result:
        Verification(result["check"]).check()
