"""Describes exceptions as the user would see them in a script: with no frame of the kernel's."""

from __future__ import annotations

import json
import os
import sys
import textwrap
import traceback
from typing import Any

from . import core

MAX_MESSAGE = 10_000
MAX_TRACEBACK = 100_000


def clip(text: str, limit: int) -> str:
    """Keeps the head and the tail, and spells out what UTF-8 cannot hold."""
    if len(text) > limit:
        gap = f" [... {len(text) - limit} characters left out ...] "
        text = text[: limit // 2] + gap + text[-limit // 2 :]
    return text.encode("utf-8", "backslashreplace").decode()


def dedent(text: str) -> str:
    """Takes a cell that is indented as a whole, as it is in the caller's own source."""
    first = next((line for line in text.split("\n") if line.strip()[:1] not in ("", "#")), "")
    return textwrap.dedent(text) if first[:1].isspace() else text


def summary(error: BaseException) -> str:
    try:
        return clip(f"{type(error).__name__}: {error}", 2000)
    except Exception:
        return type(error).__name__


def format_error(error: BaseException) -> str:
    top = traceback.TracebackException(type(error), error, error.__traceback__)
    # Above the cell are the kernel and, if it awaits, the event loop.
    first = next((i for i, f in enumerate(top.stack) if f.filename.startswith("<cell ")), 0)
    del top.stack[:first]
    waiting: list[Any] = [top]
    while waiting:
        one = waiting.pop()
        one.stack[:] = [f for f in one.stack if not f.filename.startswith("<redoubt ")]
        waiting += [other for other in (one.__cause__, one.__context__) if other is not None]
        waiting += getattr(one, "exceptions", None) or ()
    return "".join(top.format())


def report(error: BaseException, cell: str) -> None:
    """Adds the error to the cell's result. Its __str__ is the user's, and may fail or hang."""
    found: dict[str, object] = {"type": clip(type(error).__name__, 200), "message": ""}

    def describe() -> None:
        for where, line in traceback.walk_tb(error.__traceback__):
            if where.f_code.co_filename == cell:
                found["line"] = line
        if isinstance(error, SyntaxError) and error.filename == cell and error.lineno:
            found["line"] = int(error.lineno)
            error.text = error.text or "".join(core.lines[cell][2][error.lineno - 1 : error.lineno])
            if error.text.lstrip()[:1] in ("%", "!"):
                error.msg += " (this is Python, not IPython: there are no % or ! commands)"
        sys.modules["linecache"].cache.update(core.lines)  # it may have been cleared
        found["traceback"] = clip(format_error(error), MAX_TRACEBACK)
        found["message"] = clip(str(error), MAX_MESSAGE)

    core.attempt(describe)
    core.shown.append(core.frame(core.ERROR, json.dumps(found).encode()))


def exit_child(error: BaseException | None) -> None:
    """Ends a forked child that reached the end of the cell, as it would at the end of a script."""
    status = 0
    if isinstance(error, SystemExit):
        if isinstance(error.code, int):
            status = error.code & 255
        elif error.code is not None:
            status = 1
            print(error.code, file=sys.stderr)
    elif error is not None:
        status = 1
        sys.stderr.write(format_error(error))
    core.flush()
    os._exit(status)
