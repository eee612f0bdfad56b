"""Which classes may have instances made from a sandbox's data, and how, with no hook called."""

from __future__ import annotations

import collections
import enum
import os
import sys
import types
from typing import Any

_HEAP_TYPE = 1 << 9
_BASES = (tuple, list, dict, object)
_HARMLESS = {"builtins", "typing", "abc"}


def base_of(kind: type) -> Any:
    """Returns the built-in class whose __new__ makes a blank instance."""
    return next(base for base in _BASES if issubclass(kind, base))


def obstacle(kind: type) -> str:
    """Says why instances cannot be made safely, if they cannot."""
    if issubclass(kind, enum.Enum):
        return ""  # a member is only looked up
    for base in kind.__mro__:
        if "__del__" in vars(base):
            return "its __del__ would run on the sandbox's data"
        if str(base.__module__).partition(".")[0] in ("numpy", "pandas", "pyarrow"):
            return "compiled code trusts its attributes"
        in_c = not base.__flags__ & _HEAP_TYPE or isinstance(
            vars(base).get("__new__"), types.BuiltinFunctionType
        )
        if in_c and base not in _BASES and base.__module__ != "typing":
            return f"it is built on {base.__name__}, whose state is not in its attributes"
    return ""


def _is_record(kind: type) -> bool:
    return (
        issubclass(kind, (enum.Enum, tuple))
        or hasattr(kind, "__dataclass_fields__")
        or hasattr(kind, "__attrs_attrs__")
        or any(b.__name__ == "BaseModel" and "pydantic" in b.__module__ for b in kind.__mro__)
    )


def _is_from_library(kind: type) -> bool:
    if kind.__module__ == "__main__" or kind.__module__ in _HARMLESS:
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return file.startswith(os.path.dirname(os.__file__) + os.sep) or "-packages" + os.sep in file


def returns_unasked(kind: type) -> bool:
    """Reports whether to send a class in is enough to let its instances come back.

    A pickle mentions many classes that the caller never thought of, so a library's count only if
    they are plainly records.
    """
    if kind in _BASES or obstacle(kind):
        return False
    return _is_record(kind) or not any(map(_is_from_library, kind.__mro__))


def blank(kind: type, items: list[object]) -> Any:
    """Makes an instance with no attributes. Only a tuple gets its items here."""
    base = base_of(kind)
    if base is not tuple:
        return base.__new__(kind)
    if len(items) != len(getattr(kind, "_fields", items)):
        raise ValueError(f"the sandbox's {kind.__name__} has other fields")
    return tuple.__new__(kind, items)


def fill(instance: object, state: dict[Any, object], slots: dict[Any, object]) -> None:
    """Sets attributes directly: __setattr__, __setstate__ and properties are passed by."""
    members = collections.ChainMap(*(dict(vars(base)) for base in type(instance).__mro__))
    for name, value in [*state.items(), *slots.items()]:
        member = members.get(name)
        if type(name) is not str or isinstance(
            member, (types.FunctionType, classmethod, staticmethod)
        ):
            raise ValueError("an attribute would hide a method")
        if type(member) is types.MemberDescriptorType:
            member.__set__(instance, value)
        else:
            object.__getattribute__(instance, "__dict__")[name] = value


def attributes(instance: object) -> list[object]:
    """Returns all that `fill` may have set."""
    import gc

    found = [one for one in gc.get_referents(instance) if one is not type(instance)]
    return [v for one in found for v in (one.values() if type(one) is dict else [one])]
