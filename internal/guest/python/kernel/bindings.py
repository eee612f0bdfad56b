"""Tells which variables a cell changed, without calling their methods or keeping them alive.

It compares every name's address. An address can be used again, and an object can change in
place, so it also takes a sketch of each variable that the cell's own code names.
"""

from __future__ import annotations

import _weakref
import sys

from . import core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

MAX_TOLD = 50  # as in the guest
MAX_COMPARED = 250  # names; with more, only those that the cell names are
MAX_SKETCHED = 200
MAX_ITEMS = 32
MAX_TEXT = 1000

# Types are looked up by address, since a metaclass may have its own __eq__ and __hash__.
SCALARS = frozenset(map(id, (int, float, complex, bool, type(None))))
TEXTS = frozenset(map(id, (str, bytes)))
CONTAINERS = frozenset(map(id, (list, tuple, set, frozenset, dict, bytearray)))
SHAPED = {
    "ndarray": ("numpy",),
    "DataFrame": ("pandas", "polars"),
    "Series": ("pandas", "polars"),
    "Table": ("pyarrow",),
    "Tensor": ("torch",),
}
# These change what they do once they have a weak reference: resize and swap_tensors refuse.
WARY = (("numpy", "ndarray"), ("torch", "Tensor"))
name_of = vars(type)["__name__"].__get__
bases_of = vars(type)["__mro__"].__get__
Module = type(sys)
space = vars(core.user)


def loaded(library: str, name: str) -> object:
    """Returns a library's class, if that has been imported."""
    module = sys.modules.get(library)
    return vars(module).get(name) if type(module) is Module else None


def sketch(value: Any) -> tuple[str, object]:
    """Returns a few words, and something that is equal for the same object, unchanged."""
    kind = type(value)
    if id(kind) in SCALARS:
        if kind is int and value.bit_length() > 128:
            return f"int of {value.bit_length()} bits", hash(value)
        return repr(value), None
    name = str.__str__(name_of(kind))[:60]
    if id(kind) in TEXTS:  # never its content, which may be a secret
        return f"{name} of {len(value)}", value if len(value) <= MAX_TEXT else id(value)
    if id(kind) in CONTAINERS:
        items = (
            [*map(id, value.values() if kind is dict else value)] if len(value) <= MAX_ITEMS else ()
        )
        return f"{name} of {len(value)}", (id(value), items)
    for library in SHAPED.get(name, ()):
        if loaded(library, name) is kind:
            name = f"{name} {'×'.join(map(str, value.shape))}"[:80].rstrip()
    if not {id(loaded(*wary)) for wary in WARY}.isdisjoint(map(id, bases_of(kind))):
        return name, id(value)
    try:
        return name, Witness(value)
    except TypeError:
        return name, id(value)


class Witness:
    """Is a weak reference that compares by identity, and not by its object's __eq__."""

    __slots__ = ("find",)

    def __init__(self, value: object) -> None:
        self.find = _weakref.ref(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Witness and self.find() is other.find()

    __hash__ = None  # type: ignore[assignment]


def sketches(names: Iterable[str]) -> dict[str, tuple[str, object]]:
    """Leaves out modules, as a list of variables does."""
    found = {}
    for name in names:
        value = space.get(name, sys)
        if type(value) is not Module:
            try:
                found[name] = sketch(value)
            except Exception:  # a thread has changed it, or its library cannot say
                found[name] = "object", id(value)
    return found


def addresses() -> tuple[list[Any], list[int]]:
    return [*space], [*map(id, space.values())]


def moved(names: list[Any], was: list[int]) -> list[tuple[Any, bool]]:
    """Returns the names whose addresses differ now, and whether each had one."""
    present, now = addresses()
    if present[: len(names)] == names:  # as it is unless one was removed
        found = [] if was == now else [(n, True) for n, a, b in zip(names, was, now) if a != b]
        return found + [(name, False) for name in present[len(names) :]]
    then = {name: at for name, at in zip(names, was) if type(name) is str}
    found = [(n, n in then) for n, at in zip(present, now) if type(n) is str and then.get(n) != at]
    return found + [(name, True) for name in then if name not in space]


class Account:
    """Begins before a cell's code runs."""

    def __init__(self, names: list[str]) -> None:
        self.named = {name for name in names[:MAX_SKETCHED] if name[:1] != "_"}
        self.before = sketches(self.named)
        self.addresses = addresses() if len(space) <= MAX_COMPARED else None

    def end(self) -> bytes:
        """Returns a frame, or nothing if no variable changed."""
        before, after = self.before, sketches(self.named)
        # By name: the words for what it was, which are None if it was not there.
        changed = {
            name: before[name][0] if name in before else None
            for name in self.named
            if before.get(name) != after.get(name)
        }
        if self.addresses is not None:
            for name, was_there in moved(*self.addresses):
                unseen = type(name) is str and name not in self.named and name[:1] != "_"
                if unseen and type(space.get(name)) is not Module:
                    changed[name] = "" if was_there else None
        if not changed:
            return b""
        told = sorted(changed)[:MAX_TOLD]
        after.update(sketches([name for name in told if name not in after]))
        fields = [str(len(changed))]
        for name in told:
            then, left = changed[name], after.get(name)
            status = "added" if then is None else "changed" if left else "removed"
            fields += name[:100].replace("\0", ""), status, then or "", left[0] if left else ""
        return core.frame(core.BINDINGS, "\0".join(fields).encode("utf-8", "backslashreplace"))
