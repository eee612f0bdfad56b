"""Describes variables so that two states can be compared. It runs in a copy of the interpreter.

A fingerprint is the hash of a pickle that nobody will load, which can therefore stand for anything.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import pickle
import signal
import time
import types
from typing import Any

from . import calls, core
from .errors import clip
from .show import is_a

PATIENCE = 10.0  # seconds, for all of them
MAX_COLUMNS = 200
PLAIN = frozenset((int, float, str, bytes, bool, type(None), list, tuple, dict))


class OutOfTime(BaseException):
    """Is no Exception, so that no library takes it for a failure of its own."""


def give_up(number: int, where: object) -> None:
    raise OutOfTime


class Hasher(pickle.Pickler):
    """Hashes one value."""

    classes: dict[int, bytes] = {}  # noqa: RUF012
    inside: list[int] = []  # noqa: RUF012

    def __init__(self, memo: bool) -> None:
        self.hash = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=self.hash.update), protocol=5)
        self.fast = not memo  # a memo would tell equal objects from the same one

    def persistent_id(self, value: Any) -> object:
        if type(value) in PLAIN:
            return None
        if id(value) in self.inside:
            return self.inside[::-1].index(id(value))
        if id(value) in self.classes:
            return self.classes[id(value)]
        self.inside.append(id(value))
        try:
            parts = essence(value)
            found = None if parts is None else digest(parts)
        finally:
            self.inside.pop()
        if found and issubclass(type(value), type):
            self.classes[id(value)] = found
        return found

    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.BuiltinFunctionType:
            return NotImplemented
        try:
            reduced = value.__reduce_ex__(5)
        except Exception:  # what it holds is hidden, but for this
            return str, (repr(value), getattr(value, "__dict__", None))
        return (str, (reduced,)) if isinstance(reduced, str) else reduced


def digest(value: object) -> bytes:
    try:
        (hasher := Hasher(memo=False)).dump(value)
    except (ValueError, RecursionError):  # it holds itself
        (hasher := Hasher(memo=True)).dump(value)
    return hasher.hash.digest()


def essence(value: Any) -> object:
    """Returns what stands for a value whose pickle would not do, and None for any other."""
    kind = type(value)
    if kind in (set, frozenset):
        return kind.__name__, sorted(map(digest, value))
    if issubclass(kind, type):
        if value.__module__ != "__main__":
            return value.__module__, value.__qualname__
        own = {k: v for k, v in vars(value).items() if k not in ("__slotnames__", "_abc_impl")}
        return value.__qualname__, value.__bases__, own
    if kind is types.FunctionType:
        if value.__module__ != "__main__" and not value.__closure__:
            return value.__module__, value.__qualname__
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__
    if kind is types.CodeType:
        return value.co_code, value.co_consts, value.co_names, value.co_varnames
    if kind is types.CellType:
        with contextlib.suppress(ValueError):  # it is empty
            return (value.cell_contents,)
        return ()
    if kind is types.GeneratorType:
        frame = value.gi_frame
        return value.gi_code, frame and (frame.f_lasti, dict(frame.f_locals))
    if kind is types.ModuleType:
        return (value.__name__,)
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    if kind is property:
        return value.fget, value.fset
    if is_a(value, "sqlite3", "Connection"):
        with contextlib.suppress(Exception):  # it is closed, or in a file
            return value.total_changes, [digest(line) for line in value.iterdump()]
    elif kind.__module__.startswith(("numpy", "pandas")):
        from .frames import contents

        return contents(value)
    return None


def describe() -> None:
    signal.signal(signal.SIGALRM, give_up)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    deadline = time.monotonic() + PATIENCE
    entries: list[Any] = calls.variables()
    values: list[Any] = [vars(core.user).get(entry["name"]) for entry in entries]
    for entry, value in zip(entries, values):
        if is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "DataFrame"):
            entry["columns"] = [clip(str(name), 100) for name in value.columns[:MAX_COLUMNS]]
        elif is_a(value, "pyarrow", "Table"):
            entry["columns"] = [clip(name, 100) for name in value.column_names[:MAX_COLUMNS]]
        elif (
            type(value) in PLAIN and type(value) not in (list, tuple, dict) and entry["size"] < 150
        ):
            entry["repr"] = clip(repr(value), 100)
    core.send(core.frame(core.DATA, json.dumps(entries).encode()))
    # The small ones first, and none may take all the time that is left from the others.
    order = sorted(range(len(entries)), key=lambda at: entries[at]["size"])
    for at in order:
        left = deadline - time.monotonic()
        try:
            try:
                signal.setitimer(
                    signal.ITIMER_REAL, max(left if at == order[-1] else left / 2, 1e-6)
                )
                found = digest(values[at]).hex()[:32]
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except BaseException:
            continue
        core.send(core.frame(core.DATA, json.dumps({"at": at, "fingerprint": found}).encode()))
