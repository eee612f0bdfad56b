"""Pickles variables for a session, leaving large buffers where they are."""

from __future__ import annotations

import functools
import pickle
import sys
import types
from collections.abc import Mapping
from typing import Any

import cloudpickle

from ._errors import InvalidError
from ._instances import returns_unasked

# A smaller buffer is not worth a piece of its own.
_OUT_OF_BAND = 16 << 10


class _Pieces:
    """A file that copies nothing: the pickler hands over large bytes as they are."""

    def __init__(self) -> None:
        self.stream: list[memoryview] = []
        self.buffers: list[memoryview] = []

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        self.stream.append(pickle.PickleBuffer(data).raw())

    def set_aside(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) >= _OUT_OF_BAND:
            self.buffers.append(view)
        return len(view) < _OUT_OF_BAND


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes what the other end will need."""

    def __init__(self, pieces: _Pieces) -> None:
        super().__init__(pieces, protocol=5, buffer_callback=pieces.set_aside)
        self.classes: list[type] = []
        self.has_bytecode = False
        self.needs_cloudpickle = False
        self._array: Any = getattr(sys.modules.get("numpy"), "ndarray", None)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is self._array and not obj.flags.writeable:
            return obj.copy(order="A").__reduce_ex__(5)  # or it would arrive read-only
        if kind is types.CodeType:
            self.has_bytecode = True
        elif kind is types.FunctionType or issubclass(kind, type):
            if str(obj.__module__).partition(".")[0] == "cloudpickle":
                self.needs_cloudpickle = True
            elif kind is not types.FunctionType:
                self.classes.append(obj)
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented and getattr(obj, "__pydantic_complete__", False):
            # A model defined in a function keeps all of that function's variables, the sandbox
            # perhaps among them, to resolve annotations with. A complete one has done so.
            reduced[2][0]["__pydantic_parent_namespace__"] = None
        return reduced


@functools.cache
def cloudpickle_source() -> str:
    import inspect

    return inspect.getsource(sys.modules[cloudpickle.Pickler.__module__])


def dump(
    variables: Mapping[str, object], sent: dict[str, type]
) -> tuple[dict[str, Any], list[memoryview]]:
    pieces = _Pieces()
    pickler = _Pickler(pieces)
    try:
        pickler.dump(dict(variables))
        # A second pickle, which shares the memo: two classes may have one name, but not one token.
        tokens = {kind: f"{id(kind):x}" for kind in pickler.classes if returns_unasked(kind)}
        if tokens:
            pickler.dump(tokens)
    except Exception as error:
        raise InvalidError(
            f"cannot send {', '.join(map(str, variables))}: {error}",
            "files, locks, connections and generators cannot be copied: make them in a cell",
        ) from error
    sent.update({token: kind for kind, token in tokens.items()})
    sizes = [sum(map(len, pieces.stream)), *map(len, pieces.buffers)]
    params: dict[str, Any] = {"format": "pickle", "sizes": sizes}
    if pickler.has_bytecode:
        params["python"] = "{}.{}".format(*sys.version_info)
    if pickler.needs_cloudpickle:
        params["cloudpickle"] = cloudpickle_source()
    return params, pieces.stream + pieces.buffers
