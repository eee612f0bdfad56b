"""Runs commands and Python code in a sandbox that can be rewound.

    from redoubt import Sandbox

    with Sandbox(workspace=".") as sb:
        before = sb.checkpoint()
        if not sb.run("./refactor.sh && pytest -q", timeout=60).ok:
            sb.restore(before)
        print(sb.python().run("6 * 7").value)

`connect` gives the same sandboxes from a gateway, where they can have names and outlive you.

It needs Linux, and no root, server or account. Sandboxes share the machine's kernel.
"""

import typing as _typing

from ._apps import AppPrimitive, AsyncBrowser, AsyncDatabase, Browser, Database, Page, Rows
from ._attempts import Attempt
from ._checks import Check, FailingTest, TestCounts, TestRun, Verification
from ._code import Match, Search, Symbol, SymbolPatch
from ._errors import (
    CancelledError,
    CellFailedError,
    CheckFailedError,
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
from ._results import Binding, CellError, CellResult, CommandResult, Denial, Image, Table
from ._sandbox import AsyncSandbox, Sandbox
from ._session import AsyncSession, Session
from ._steps import History, Step, StepCheck
from ._tools import ToolResult

if _typing.TYPE_CHECKING:
    from ._client import (
        AsyncClient,
        AsyncGatewaySandbox,
        Client,
        GatewaySandbox,
        SandboxInfo,
        connect,
        connect_async,
    )

__version__ = "0.1.0"

__all__ = [
    "AppPrimitive",
    "AsyncBrowser",
    "AsyncClient",
    "AsyncDatabase",
    "AsyncFiles",
    "AsyncGatewaySandbox",
    "AsyncJob",
    "AsyncSandbox",
    "AsyncSession",
    "Attempt",
    "Binding",
    "Browser",
    "CancelledError",
    "CapturedSession",
    "CellError",
    "CellFailedError",
    "CellResult",
    "Check",
    "CheckFailedError",
    "Checkpoint",
    "Client",
    "ClosedError",
    "CommandFailedError",
    "CommandResult",
    "ConflictError",
    "DamagedError",
    "Database",
    "Denial",
    "DeniedError",
    "Diff",
    "FailingTest",
    "FileChange",
    "FileInfo",
    "Files",
    "GatewaySandbox",
    "History",
    "Image",
    "Installation",
    "InternalError",
    "InvalidError",
    "Job",
    "JobInfo",
    "JobOutput",
    "Loss",
    "Match",
    "Merge",
    "NoCommandError",
    "NoSpaceError",
    "NotFoundError",
    "NotRunnableError",
    "Origin",
    "Package",
    "Page",
    "RedoubtError",
    "Restore",
    "RestoredSession",
    "Rows",
    "Sandbox",
    "SandboxInfo",
    "SandboxWarning",
    "Search",
    "Session",
    "SessionInfo",
    "Skipped",
    "Step",
    "StepCheck",
    "Symbol",
    "SymbolPatch",
    "Table",
    "TestCounts",
    "TestRun",
    "TimedOutError",
    "TooLargeError",
    "ToolResult",
    "Transfer",
    "UnreachableError",
    "UnsupportedError",
    "Variable",
    "VariableChange",
    "Verification",
    "connect",
    "connect_async",
]

# These modules are imported when one of their names is first used: most programs need none.
_LATE = {
    "_client": "AsyncClient AsyncGatewaySandbox Client GatewaySandbox SandboxInfo "
    "connect connect_async",
}

# So that tracebacks, help() and pickles use the public names.
for _name in globals().keys() & __all__:
    globals()[_name].__module__ = __name__
del _name

if not _typing.TYPE_CHECKING:  # or a checker would accept any name

    def __getattr__(name):
        for module, names in _LATE.items():
            if name in names.split():
                loaded = __import__(f"{__name__}.{module}", fromlist=[name])
                for each in names.split():
                    globals()[each] = getattr(loaded, each)
                    globals()[each].__module__ = __name__
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
