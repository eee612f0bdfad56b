"""Runs a cell that awaits at its top level.

The loop lasts from cell to cell, so tasks and connections do too. It runs only during such a
cell, so that asyncio.run works in any other.
"""

from __future__ import annotations

import asyncio
from types import CodeType
from typing import Any

from . import core

loop = asyncio.new_event_loop()


async def outcome(cell: list[CodeType]) -> tuple[object, BaseException | None]:
    value: Any = None
    try:
        for code in cell:
            value = eval(code, vars(core.user))
            if code.co_flags & core.CO_COROUTINE:
                value = await value
    except BaseException as error:
        return None, error
    return value, None


def finish(cell: list[CodeType]) -> object:
    global loop
    if loop.is_closed():
        loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(outcome(cell))
    stopped: BaseException | None = None
    try:
        loop.run_until_complete(task)
    except (KeyboardInterrupt, SystemExit) as raised:
        stopped = raised
    if stopped is not None:
        # It came while the cell was suspended. Left so, the cell would wake during a later one.
        task.cancel()
        while not task.done():
            try:
                loop.run_until_complete(task)
            except (KeyboardInterrupt, SystemExit, asyncio.CancelledError):
                task.cancel()
        unwound = None if task.cancelled() or task.exception() else task.result()[1]
        raise stopped.with_traceback(unwound.__traceback__ if unwound else None)
    value, error = task.result()
    if error is not None:
        raise error
    return value
