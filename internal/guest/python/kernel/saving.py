"""Writes a session's variables as a stream, for `loading`.

The stream is records: a length in eight bytes, that much JSON, and the parts whose `sizes` that
gives. The first describes the session. Each later one is a pickle, with its buffers, of variables
that share objects. So what was shared still is, and a failure takes no unrelated variable along.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.util
import io
import json
import marshal
import os
import pickle
import sys
import types
from typing import Any

from . import calls, core, unpickling
from .errors import clip, summary
from .show import is_a

FORMAT = 1
PYTHON = "{}.{}".format(*sys.version_info)
OUT_OF_BAND = 16 << 10
MAX_LOST = 1000
GENERATORS = "(the state of random generators)"

# To share one of these is not worth tying variables together: nothing could tell two copies apart.
VALUES = frozenset((tuple, frozenset, complex, range, types.CodeType, types.ModuleType))
CACHED = type(functools.lru_cache(print))


class Call:
    """Is pickled as what the call returns."""

    def __init__(self, function: Any, *args: object) -> None:
        self.reduced = function, args

    def __reduce__(self) -> Any:
        return self.reduced


def namespace() -> dict[str, Any]:
    return vars(core.user)


def cached(function: Any, options: dict[str, Any]) -> object:
    return functools.lru_cache(**options)(function)


def set_generators(states: dict[str, Any]) -> None:
    for name, state in states.items():
        module = importlib.import_module(name)
        (module.setstate if name == "random" else module.set_state)(state)


def generators() -> Call:
    getters = {"random": "getstate", "numpy.random": "get_state"}
    states = {
        name: getattr(sys.modules[name], get)()
        for name, get in getters.items()
        if name in sys.modules
    }
    return Call(set_generators, states)


def find_cloudpickle() -> str:
    try:
        spec: Any = importlib.util.find_spec("cloudpickle")
        with open(
            os.path.join(os.path.dirname(spec.origin), "cloudpickle.py"), encoding="utf-8"
        ) as file:
            source = file.read()
    except (AttributeError, OSError, TypeError, ValueError):
        return ""
    # Before version 3 its pickler is in another file, and this one cannot be run alone.
    return source if "\nclass Pickler(" in source else ""


def use_cloudpickle(source: str) -> Any:
    """Returns its pickler, or the standard one."""
    if not source:
        return pickle.Pickler
    module = unpickling.cloudpickle(source)
    sys.modules[module.__name__] = module
    vars(module)["__builtins__"] = builtins  # which it gives to each function that it loads
    return getattr(module, "Pickler", pickle.Pickler)


def is_ours(value: Any) -> bool:
    """Reports whether a function or a class has no name by which to import it."""
    return bool(value.__module__ == "__main__" or "<" in getattr(value, "__qualname__", ""))


class Pickled:
    """Some variables, with large buffers left where they are."""

    def __init__(self, values: dict[str, object], base: Any) -> None:
        self.values = values
        self.stream: list[memoryview] = []
        self.buffers: list[memoryview] = []
        self.has_code = False
        pickled = self

        class Pickler(base):  # type: ignore[misc]
            def reducer_override(self, value: Any) -> Any:
                return pickled.reduce(value, getattr(super(), "reducer_override", None))

        pickler = Pickler(self, protocol=5, buffer_callback=self.set_aside)
        pickler.dump(values)
        # They are kept alive, so that no other object gets one of their ids.
        self.parts = {
            key: part for key, (_, part) in pickler.memo.copy().items() if is_shared(part)
        }

    def write(self, data: Any) -> None:
        self.stream.append(pickle.PickleBuffer(data).raw())

    def set_aside(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) >= OUT_OF_BAND:
            self.buffers.append(view)
        return len(view) < OUT_OF_BAND

    def reduce(self, value: Any, by_value: Any) -> Any:
        kind = type(value)
        if kind is types.CodeType:
            self.has_code = True
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop its cell's name
        if kind is io.TextIOWrapper and value not in (sys.stdout, sys.stderr):
            raise TypeError("an open file cannot be saved")  # cloudpickle would save its text
        if kind is CACHED and is_ours(value):
            return cached, (value.__wrapped__, value.cache_parameters())
        if by_value is None:
            if kind is types.ModuleType:
                return importlib.import_module, (value.__name__,)
            if (kind is types.FunctionType or issubclass(kind, type)) and is_ours(value):
                raise TypeError("to save a function or a class of a cell's takes cloudpickle")
            return NotImplemented
        reduced = by_value(value)
        if (
            kind is types.FunctionType
            and value.__globals__ is namespace()
            and reduced is not NotImplemented
        ):
            # cloudpickle would give it a copy of the variables that it uses.
            make, (code, _, *rest), (attributes, slots), *others = reduced
            return (
                make,
                (code, Call(namespace), *rest),
                (attributes, {**slots, "__globals__": {}}),
                *others,
            )
        return reduced


def is_shared(part: Any) -> bool:
    """Reports whether variables that both hold it must be loaded together."""
    kind = type(part)
    if kind is dict or kind is list:
        return True
    if kind is str or kind is bytes:
        return len(part) >= OUT_OF_BAND
    if kind is types.FunctionType or issubclass(kind, type):
        return is_ours(part)
    return not (kind in VALUES or kind is types.BuiltinFunctionType or is_a(part, "numpy", "dtype"))


def record(about: dict[str, object], views: list[memoryview]) -> None:
    text = json.dumps(about).encode()
    calls.emit([memoryview(len(text).to_bytes(8, "big") + text), *views])


def loss(name: str, error: BaseException) -> dict[str, str]:
    return {"name": clip(name, 100), "why": clip(summary(error), 200)}


def save(params: dict[str, Any]) -> dict[str, object]:
    """Runs in a copy of the interpreter."""
    values = {
        k: v for k, v in namespace().items() if type(k) is str and not k[:2] == k[-2:] == "__"
    }
    packages = tuple(f"{v.__name__}." for v in values.values() if type(v) is types.ModuleType)
    session = {
        "format": FORMAT,
        "python": PYTHON,
        "folder": os.getcwd(),
        "path": [at for at in sys.path if type(at) is str and at not in core.first_path],
        "modules": [name for name in sys.modules if name.startswith(packages)],
        "cells": {name: "".join(entry[2])[:-1] for name, entry in core.lines.items()},
    }
    values[GENERATORS] = generators()
    source = params.get("cloudpickle") or find_cloudpickle()
    base = use_cloudpickle(source)
    record({**session, "cloudpickle": source}, [])
    lost = []
    groups: dict[str, list[Pickled]] = {}  # by each name in them
    holders: dict[int, str] = {}  # a name that holds each object
    for name, value in values.items():
        try:
            one = Pickled({name: value}, base)
        except BaseException as error:
            lost.append(loss(name, error))
            continue
        others = {holders[key] for key in one.parts.keys() & holders.keys()}
        joined = {id(groups[other]): groups[other] for other in others}
        group = [*(member for members in joined.values() for member in members), one]
        groups.update((other, group) for member in group for other in member.values)
        holders.update(dict.fromkeys(one.parts, name))
    count = 0
    for group in {id(group): group for group in groups.values()}.values():
        names = [name for one in group for name in one.values]
        try:
            whole = group[0] if len(group) == 1 else Pickled({n: values[n] for n in names}, base)
        except BaseException as error:
            lost += [loss(name, error) for name in names]
            continue
        sizes = [sum(map(len, whole.stream)), *map(len, whole.buffers)]
        record(
            {"names": names, "sizes": sizes, "code": whole.has_code}, whole.stream + whole.buffers
        )
        count += len(set(names) - {GENERATORS})
    return {"variables": count, "lost": lost[:MAX_LOST]}
