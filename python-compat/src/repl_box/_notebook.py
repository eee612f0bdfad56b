"""Frees a notebook's functions from the globals that tie them to its kernel."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from redoubt import RedoubtError

from ._values import encode

_INJECTED = re.compile(r"get_ipython|display|exit|quit|In|Out|_{1,3}|_i{1,3}|_[iod]h|_i[0-9]+")
_KERNEL_PACKAGES = ("zmq.", "ipykernel.", "IPython.")
# What a function needs of its module without naming it.
_IMPLICIT = ("__name__", "__package__", "__builtins__")


def _is_notebook_global(name: str, value: object) -> bool:
    """Reports whether a global is the kernel's, and not the user's."""
    module = str(type(value).__module__)
    return bool(_INJECTED.fullmatch(name)) or module.startswith(_KERNEL_PACKAGES)


def _is_from_notebook(value: object) -> bool:
    return isinstance(value, FunctionType) and "get_ipython" in value.__globals__


def _can_travel(value: object) -> bool:
    try:
        encode({"value": value}, {})
    except RedoubtError:
        return False
    return True


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class _Cleaner:
    """Copies each function once. Those that shared their globals still do.

    Only the globals that a function names are ever pickled with it. Unless `whole` is set, the
    rest are not even tried, since a notebook may hold gigabytes.
    """

    def __init__(self, *, whole: bool) -> None:
        self._whole = whole
        self._copies: dict[FunctionType, FunctionType] = {}
        self._spaces: dict[int, dict[str, Any]] = {}
        self._tried: set[tuple[int, str]] = set()

    def clean(self, value: Any) -> Any:
        if not _is_from_notebook(value):
            return value
        if value not in self._copies:
            waiting = [value]
            self._copy(value)
            while waiting:
                waiting += self._fill(waiting.pop())
        return self._copies[value]

    def _copy(self, function: FunctionType) -> FunctionType:
        source = function.__globals__
        implicit = {name: source[name] for name in _IMPLICIT if name in source}
        space = self._spaces.setdefault(id(source), implicit)
        copy = self._copies[function] = FunctionType(
            function.__code__, space, function.__name__, function.__defaults__, function.__closure__
        )
        for name in ("__qualname__", "__module__", "__doc__", "__kwdefaults__", "__annotations__"):
            with contextlib.suppress(NameError):  # from Python 3.14, annotations are evaluated late
                setattr(copy, name, getattr(function, name))
        vars(copy).update(vars(function))
        return copy

    def _fill(self, function: FunctionType) -> Iterator[FunctionType]:
        """Gives a function's copy its globals, and yields the functions among them that are new."""
        source, space = function.__globals__, self._copies[function].__globals__
        for name in list(source) if self._whole else _names(function.__code__):
            if name not in source or name in space or (id(source), name) in self._tried:
                continue
            self._tried.add((id(source), name))
            value = source[name]
            if _is_notebook_global(name, value):
                continue
            if not _is_from_notebook(value):
                if _can_travel(value):
                    space[name] = value
            elif value in self._copies:
                space[name] = self._copies[value]
            elif _can_travel(self._copy(value)):  # by its closure and defaults
                space[name] = self._copies[value]
                yield value
            else:
                del self._copies[value]


def clean_for_notebook(fn: Any) -> Any:
    """Returns a notebook's function as a copy that can be pickled, and anything else as it is."""
    return _Cleaner(whole=True).clean(fn)


def prepare_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Cleans each value."""
    cleaner = _Cleaner(whole=False)
    return {name: cleaner.clean(value) for name, value in variables.items()}
