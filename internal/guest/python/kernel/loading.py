"""Reads the stream that `saving` wrote into a new session."""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import os
import sys
from typing import Any

from . import core, saving
from .calls import RefusalError, allocate
from .unpickling import Unpickler

sources: list[core.Source] = []  # of the cells that made the loaded functions


class Input:
    """The call's Data frames, as one run of bytes."""

    def __init__(self) -> None:
        self.left = 0  # of the present frame
        self.ended = False

    def more(self) -> bool:
        while not (self.left or self.ended):
            kind, self.left = core.header()
            self.ended = kind == core.END
        return not self.ended

    def read(self, size: int) -> Any:
        """Reads straight into the buffer that will hold it."""
        buffer = allocate(size)
        view = memoryview(buffer)
        while view:
            if not self.more():
                raise RefusalError("invalid", "the saved variables are cut short")
            count = os.readv(core.CHANNEL, [view[: self.left]])
            if not count:
                os._exit(1)  # the guest has gone
            self.left, view = self.left - count, view[count:]
        return buffer

    def record(self) -> Any:
        return json.loads(bytes(self.read(int.from_bytes(self.read(8), "big"))))

    def drain(self) -> None:
        while self.more():
            self.left -= len(core.take(self.left))


def load_all(result: dict[str, object]) -> BaseException | None:
    """Always reads the input to its end. Only the user's code is open to interruption."""
    stream = Input()
    lost: list[dict[str, str]] = []
    count = 0
    try:
        session: Any = stream.record() if stream.more() else {"format": saving.FORMAT, "cells": ()}
        if session["format"] != saving.FORMAT:
            raise RefusalError("unsupported", "a newer Redoubt saved these variables", "upgrade")
        if stream.more() and (error := core.attempt(prepare, session)):
            raise error
        while stream.more():
            about = stream.record()
            parts = [stream.read(size) for size in about["sizes"]]
            error = core.attempt(load_group, session, about, parts)
            if isinstance(error, KeyboardInterrupt):
                raise error
            if error is None:
                count += len(set(about["names"]) - {saving.GENERATORS})
            else:
                lost += [saving.loss(name, error) for name in about["names"]]
        cells = max((int(name[len("<cell ") : -1]) for name in session["cells"]), default=0)
    except BaseException as raised:
        stream.drain()
        return raised
    result.update(variables=count, lost=lost[: saving.MAX_LOST], cells=cells)
    return None


def prepare(session: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):
        os.chdir(session["folder"])
    sys.path += session["path"]
    sources.extend(core.Source(name, text) for name, text in session["cells"].items())
    with contextlib.suppress(Exception):  # each variable that needs it will be named
        saving.use_cloudpickle(session["cloudpickle"])


def load_group(session: dict[str, Any], about: dict[str, Any], parts: list[Any]) -> None:
    if about["code"] and session["python"] != saving.PYTHON:  # to run it would crash
        raise RuntimeError(f"it holds code of Python {session['python']}; this is {saving.PYTHON}")
    file = parts[0] if hasattr(parts[0], "readline") else io.BytesIO(parts[0])
    values = Unpickler(file, buffers=parts[1:]).load()
    values.pop(saving.GENERATORS, None)
    packages = tuple(f"{v.__name__}." for v in values.values() if type(v) is type(sys))
    for name in session["modules"]:  # `import xml.dom` leaves only the variable xml
        if name.startswith(packages) and name not in sys.modules:
            with contextlib.suppress(Exception):
                importlib.import_module(name)
    vars(core.user).update(values)
