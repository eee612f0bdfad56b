"""Runs commands and Python code in a sandbox that can be rewound.

    from redoubt import Sandbox

    with Sandbox(workspace=".") as sb:
        before = sb.checkpoint()
        if not sb.run("./refactor.sh && pytest -q", timeout=60).ok:
            sb.restore(before)
        print(sb.python().run("6 * 7").value)

It needs Linux, and no root, server or account. Sandboxes share the machine's kernel.
"""

from ._errors import (
    CancelledError,
    CellFailedError,
    ClosedError,
    CommandFailedError,
    ConflictError,
    DamagedError,
    DeniedError,
    InternalError,
    InvalidError,
    NoCommandError,
    NoSpaceError,
    NotFoundError,
    NotRunnableError,
    RedoubtError,
    SandboxWarning,
    TimedOutError,
    TooLargeError,
    UnreachableError,
    UnsupportedError,
)
from ._files import AsyncFiles, Files
from ._forks import Merge, Origin
from ._history import (
    CapturedSession,
    Checkpoint,
    Diff,
    FileChange,
    Loss,
    Restore,
    RestoredSession,
    VariableChange,
)
from ._jobs import AsyncJob, Job
from ._reports import (
    FileInfo,
    Installation,
    JobInfo,
    JobOutput,
    Package,
    SessionInfo,
    Skipped,
    Transfer,
    Variable,
)
from ._results import CellError, CellResult, CommandResult, Denial, Image, Table
from ._sandbox import AsyncSandbox, Sandbox
from ._session import AsyncSession, Session

__version__ = "0.1.0"

__all__ = [
    "AsyncFiles",
    "AsyncJob",
    "AsyncSandbox",
    "AsyncSession",
    "CancelledError",
    "CapturedSession",
    "CellError",
    "CellFailedError",
    "CellResult",
    "Checkpoint",
    "ClosedError",
    "CommandFailedError",
    "CommandResult",
    "ConflictError",
    "DamagedError",
    "Denial",
    "DeniedError",
    "Diff",
    "FileChange",
    "FileInfo",
    "Files",
    "Image",
    "Installation",
    "InternalError",
    "InvalidError",
    "Job",
    "JobInfo",
    "JobOutput",
    "Loss",
    "Merge",
    "NoCommandError",
    "NoSpaceError",
    "NotFoundError",
    "NotRunnableError",
    "Origin",
    "Package",
    "RedoubtError",
    "Restore",
    "RestoredSession",
    "Sandbox",
    "SandboxWarning",
    "Session",
    "SessionInfo",
    "Skipped",
    "Table",
    "TimedOutError",
    "TooLargeError",
    "Transfer",
    "UnreachableError",
    "UnsupportedError",
    "Variable",
    "VariableChange",
]

# So that tracebacks, help() and pickles use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
