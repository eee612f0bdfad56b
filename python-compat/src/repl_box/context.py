"""A list that a server always has a copy of, such as a conversation."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

if TYPE_CHECKING:
    from . import Repl


def _plain(item: Any) -> Any:
    dumps = hasattr(item, "model_dump") and not isinstance(item, type)
    return item.model_dump(exclude_none=True) if dumps else item


class Context(list[Any]):
    """Each change sets the variable `name` to the whole list. Changes there do not come back.

    A pydantic model that is added becomes a dict, without its fields that are None.
    """

    def __init__(self, repl: Repl, name: str, initial: Iterable[Any] | None = None) -> None:
        super().__init__(() if initial is None else initial)
        self._repl, self._name = repl, name
        self._sync()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a plain list, with no tie to the server."""
        return list, (), None, iter(self)

    def _sync(self) -> None:
        self._repl.set(**{self._name: list(self)})

    def append(self, item: Any) -> None:
        super().append(_plain(item))
        self._sync()

    def extend(self, items: Iterable[Any]) -> None:
        super().extend([_plain(item) for item in items])
        self._sync()

    def insert(self, index: SupportsIndex, item: Any) -> None:
        super().insert(index, _plain(item))
        self._sync()

    def remove(self, item: Any) -> None:
        super().remove(item)
        self._sync()

    def pop(self, index: SupportsIndex = -1) -> Any:
        item = super().pop(index)
        self._sync()
        return item

    def clear(self) -> None:
        super().clear()
        self._sync()

    def sort(self, *, key: Any = None, reverse: bool = False) -> None:
        super().sort(key=key, reverse=reverse)
        self._sync()

    def reverse(self) -> None:
        super().reverse()
        self._sync()

    def __setitem__(self, index: Any, value: Any) -> None:
        plain = [_plain(item) for item in value] if isinstance(index, slice) else _plain(value)
        super().__setitem__(index, plain)
        self._sync()

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        super().__delitem__(index)
        self._sync()

    def __iadd__(self, items: Iterable[Any]) -> Context:  # type: ignore[misc]
        self.extend(items)
        return self

    def __imul__(self, times: SupportsIndex) -> Context:
        super().__imul__(times)
        self._sync()
        return self
