"""Loads what the caller sent. The caller is trusted here; the reverse is `encoding`."""

from __future__ import annotations

import functools
import io
import pickle
import sys
import types
import weakref
from typing import Any

from .calls import RefusalError
from .errors import summary

# The caller's name for each class that it sent.
tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()

# Where one version keeps what another has elsewhere.
MOVED = {"pathlib._local": "pathlib", "numpy._core": "numpy.core"}


@functools.cache
def cloudpickle(source: str) -> types.ModuleType:
    """The caller's own copy, under another name: the sandbox may have none, or another version."""
    module = sys.modules["_redoubt.cloudpickle"] = types.ModuleType("_redoubt.cloudpickle")
    exec(compile(source, "<redoubt cloudpickle>", "exec", dont_inherit=True), vars(module))
    return module


class Unpickler(pickle.Unpickler):
    source = ""

    def find_class(self, module: str, name: str) -> Any:
        if self.source and module.partition(".")[0] == "cloudpickle":
            return getattr(cloudpickle(self.source), name)
        try:
            return super().find_class(module, name)
        except ModuleNotFoundError:
            for new, old in MOVED.items():
                if module.startswith(new):
                    return super().find_class(old + module[len(new) :], name)
            raise


def load(params: dict[str, Any], parts: list[Any]) -> object:
    """The pickle is the variables, and then perhaps a second: the classes in them, by token."""
    theirs, ours = params.get("python"), "{}.{}".format(*sys.version_info)
    if theirs and theirs != ours:  # to run another version's bytecode would crash
        raise RefusalError(
            "unsupported",
            f"functions and classes from Python {theirs} cannot be loaded in Python {ours}",
            f"define them in a cell, or give the sandbox Python {theirs}; data works either way",
        )
    file = parts[0] if hasattr(parts[0], "readline") else io.BytesIO(parts[0])
    unpickler = Unpickler(file, buffers=parts[1:])
    unpickler.source = params.get("cloudpickle", "")
    try:
        values = unpickler.load()
        if file.tell() < len(parts[0]):
            tokens.update(unpickler.load())
    except ModuleNotFoundError as error:
        raise RefusalError(
            "not_found",
            f"the value needs the module {error.name}, which the sandbox does not have",
            "install it there; or, for a module of your own, first call "
            "cloudpickle.register_pickle_by_value on it",
        ) from None
    except MemoryError:
        raise
    except Exception as error:
        hint = "the sandbox may have another version of a library: install the caller's there"
        raise RefusalError("invalid", f"cannot load the value: {summary(error)}", hint) from None
    return values
