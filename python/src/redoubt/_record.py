"""Read-only views of the protocol's JSON. A field is checked and converted when first read."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._errors import InternalError
from ._frames import unspell

if TYPE_CHECKING:
    from datetime import datetime

T = TypeVar("T")


class Field(Generic[T]):
    """An attribute of a record. `convert` gets None if the key was left out."""

    def __init__(self, convert: Callable[[Any], T], key: str = "") -> None:
        self._convert = convert
        self._key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self._key = self._key or name

    def __get__(self, record: Record | None, owner: type | None = None) -> T:
        if record is None:
            return self  # type: ignore[return-value]
        try:
            value = self._convert(record._raw.get(self._key))
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise InternalError(f"the sandbox sent a malformed {self._key}") from error
        record.__dict__[self._name] = value
        return value


class Record:
    """The base of every result."""

    # Left out of the repr: what repeats another field, or is long.
    _quiet: tuple[str, ...] = ()
    # In the repr even when zero or empty.
    _always: tuple[str, ...] = ()

    def __init__(self, raw: Mapping[str, Any]) -> None:
        self._raw: Mapping[str, Any]
        self.__dict__["_raw"] = raw

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} is read-only")

    def _items(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for kind in type(self).__mro__
            for name, member in vars(kind).items()
            if isinstance(member, Field)
        }

    def to_dict(self) -> dict[str, Any]:
        """Returns a copy of the result as the protocol spells it, fit for `json.dumps`."""
        import copy

        return copy.deepcopy(dict(self._raw))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._items() == other._items()

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        shown = (
            f"{name}={_shorten(repr(value))}"
            for name, value in self._items().items()
            if name in self._always or (value and name not in self._quiet)
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _shorten(text: str, limit: int = 400) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[-limit // 2 :]}"


def text(value: Any) -> str:
    """Bytes that are not UTF-8 become U+FFFD."""
    return value if isinstance(value, str) else unspell(value).decode(errors="replace")


def file_name(value: Any) -> str:
    """Bytes that are not UTF-8 are kept, as `os.listdir` keeps them."""
    return os.fsdecode(unspell(value))


def integer(value: Any) -> int:
    return int(value or 0)


def seconds(milliseconds: Any) -> float:
    return float(milliseconds or 0) / 1000


def moment(value: Any) -> datetime:
    import re
    from datetime import datetime

    # Before 3.11, fromisoformat takes neither Z nor any but three or six decimals.
    spelled = re.sub(r"\.\d+", lambda found: found[0][:7].ljust(7, "0"), value)
    return datetime.fromisoformat(spelled.replace("Z", "+00:00"))


def optional(convert: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else convert(value)


def each(convert: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    return lambda values: [convert(value) for value in values or ()]
