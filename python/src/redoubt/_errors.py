"""The one family of exceptions: a subclass for each code that a call can fail with."""

from __future__ import annotations

import errno
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from ._printable import printable

if TYPE_CHECKING:
    from ._checks import Verification
    from ._results import CellResult, CommandResult


class RedoubtError(Exception):
    """The base of everything that Redoubt raises.

    `message` names the cause, and `hint` the way out, if there is one. Branch on the class or on
    `code`, never on the text.
    """

    code: ClassVar[str] = "internal"

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        # A message may quote the sandbox, and a traceback goes to a terminal.
        text = f"{self.message}\nhint: {self.hint}" if self.hint else self.message
        return printable(text)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.hint), self.__dict__


class InternalError(RedoubtError):
    """Nothing more specific applies: a bug in Redoubt, or an answer that makes no sense."""


class InvalidError(RedoubtError, ValueError):
    """The request is wrong."""

    code = "invalid"


class NotFoundError(RedoubtError, FileNotFoundError, LookupError):
    """There is no such file, checkpoint, job, session or variable."""

    code = "not_found"


class DeniedError(RedoubtError, PermissionError):
    """The policy, or a file's mode, forbids it."""

    code = "denied"


class ConflictError(RedoubtError):
    """Things are not as the request assumed, or another call is in the way."""

    code = "conflict"


class TooLargeError(RedoubtError):
    """Past a stated limit."""

    code = "too_large"


class NoSpaceError(RedoubtError, OSError):
    """The disk, or the store's quota, is full."""

    code = "no_space"


class DamagedError(RedoubtError):
    """Stored data is missing, or does not match its hash."""

    code = "damaged"


class UnsupportedError(RedoubtError):
    """This machine cannot do, or cannot enforce, what was asked."""

    code = "unsupported"


class NoCommandError(RedoubtError, FileNotFoundError):
    """The program does not exist."""

    code = "no_command"


class NotRunnableError(RedoubtError, OSError):
    """The program exists, and cannot be started."""

    code = "not_runnable"


class UnreachableError(RedoubtError, ConnectionError):
    """A server, such as the package index, does not answer."""

    code = "unreachable"


class TimedOutError(RedoubtError, TimeoutError):
    """An install or a wait ran out of time. A command or a cell says so in its result instead."""

    code = "timed_out"


class CancelledError(RedoubtError):
    """The call was interrupted before it finished."""

    code = "cancelled"


class ClosedError(RedoubtError):
    """The sandbox has ended."""

    code = "closed"


class CommandFailedError(RedoubtError):
    """A command run with `check=True` did not succeed. `result` has all that it did."""

    code = "command_failed"
    result: CommandResult


class CellFailedError(RedoubtError):
    """A cell run with `check=True` did not succeed. `result` has all that it did."""

    code = "cell_failed"
    result: CellResult


class CheckFailedError(RedoubtError):
    """Work did not pass its check. `result` says why, and whether it was rolled back."""

    code = "check_failed"
    result: Verification


class NeedsContainersError(RedoubtError):
    """The bridge must be started with its container drivers. `Sandbox` does that by itself."""

    code = "needs_containers"


class SandboxWarning(UserWarning):
    """Something happened that the sandbox's owner should look into."""


_BY_CODE = {
    kind.code: kind
    for kind in RedoubtError.__subclasses__()
    if kind not in (CommandFailedError, CellFailedError, CheckFailedError)
}


def from_failure(failure: Mapping[str, Any]) -> RedoubtError:
    """Returns the exception for a failure frame."""
    kind = _BY_CODE.get(str(failure.get("code")), InternalError)
    return kind(str(failure.get("message", "")), str(failure.get("hint", "")))


def from_os_error(error: OSError, action: str) -> RedoubtError:
    """Returns the exception for a failure on the caller's own side, such as a missing file."""
    kinds: dict[int | None, type[RedoubtError]] = {
        errno.ENOENT: NotFoundError,
        errno.EACCES: DeniedError,
        errno.EPERM: DeniedError,
        errno.EROFS: DeniedError,
        errno.ENOSPC: NoSpaceError,
        errno.EDQUOT: NoSpaceError,
        errno.EEXIST: ConflictError,
        errno.ENOTEMPTY: ConflictError,
        errno.EISDIR: InvalidError,
        errno.ENOTDIR: InvalidError,
        errno.ELOOP: InvalidError,
        errno.ENAMETOOLONG: InvalidError,
        errno.EMFILE: TooLargeError,
    }
    return kinds.get(error.errno, InternalError)(f"{action}: {error.strerror or error}")
