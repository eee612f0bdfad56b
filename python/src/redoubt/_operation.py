"""One definition of each method, for both the blocking and the asyncio classes.

A method is written as a coroutine that waits only through its link's driver. The asyncio classes
use it as it is. The blocking driver never suspends, so the blocking classes step the coroutine
once, in the calling thread, with no event loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

T = TypeVar("T")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking call tried to suspend")


class Awaiting:
    """Marks a class whose operations are awaited."""


class Blocking:
    """Turns the operations that a class inherits into blocking methods."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in dir(cls):
            method = getattr(cls, name, None)
            if callable(method) and method in _OPERATIONS:
                setattr(cls, name, _blocking(method))


def _blocking(method: Callable[..., Coroutine[Any, Any, T]]) -> Callable[..., T]:
    @functools.wraps(method)
    def blocking(*args: Any, **kwargs: Any) -> T:
        return finish(method(*args, **kwargs))

    return blocking


_OPERATIONS: set[object] = set()

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec

    P = ParamSpec("P")

    class operation(Generic[P, T]):
        """Tells a type checker what `Blocking` does at run time."""

        def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]): ...
        @overload
        def __get__(self, on: Blocking, owner: Any) -> Callable[P, T]: ...
        @overload
        def __get__(self, on: Awaiting, owner: Any) -> Callable[P, Coroutine[Any, Any, T]]: ...
        @overload
        def __get__(self, on: None, owner: Any) -> Callable[..., Any]: ...
        def __get__(self, on: object, owner: Any) -> Any: ...

else:

    def operation(method):
        """Marks a coroutine method as public. It must not call another: that one may block."""
        _OPERATIONS.add(method)
        return method
