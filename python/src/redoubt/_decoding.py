"""Reads a value that came from a sandbox, and so may be hostile.

The format, described in docs/sessions.md, is JSON and raw buffers. Each tag has one constructor
here, which checks its arguments. No name in the data is ever imported or called.

Work is bounded by the input's size: each buffer is used once, a shared value is never copied,
and keys are weighed before they are hashed.
"""

from __future__ import annotations

import collections
import datetime
import enum
import json
import re
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from . import _instances
from ._errors import InvalidError, RedoubtError, TooLargeError, UnsupportedError

T = TypeVar("T")

_ALIGNMENT = 64
_MAX_DOCUMENT = 512 << 20
_MAX_KEY_DEPTH = 100
_MAX_COLLISIONS = 256
_MAX_DIGITS = 25_000  # of a fraction, which takes quadratic time to reduce

_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
    "defaultdict": collections.defaultdict,
}
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}


def load(output: bytearray, sent: Mapping[str, type], classes: Sequence[type]) -> Any:
    try:
        return Decoder(output, sent, classes).root()
    except RedoubtError:
        raise
    except ImportError as error:
        raise UnsupportedError(
            f"the value needs {error.name}, which is not installed here",
            "install it, or convert the value in a cell to plain data",
        ) from error
    except (RecursionError, MemoryError):
        raise TooLargeError("the value is too large, or nested too deeply") from None
    except Exception as error:
        raise InvalidError(
            f"cannot rebuild the value that the sandbox sent: {str(error)[:500]}",
            "convert it in a cell to plain data",
        ) from error


def expect(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ValueError(f"found a {type(value).__name__} in place of a {kind.__name__}")
    return value


def matching(value: object, pattern: str) -> str:
    text = expect(value, str)
    if len(text) > 100 or not re.fullmatch(pattern, text, re.ASCII):
        raise ValueError(f"{text[:100]!r} is not allowed")
    return text


def zone_name(value: object) -> str:
    return matching(value, r"(?!dateutil)[\w+:-]+(/[\w+-]+){0,2}")


def zone(spec: Any) -> datetime.tzinfo | None:
    if spec is None:
        return None
    if isinstance(spec, str):
        from zoneinfo import ZoneInfo

        return ZoneInfo(zone_name(spec))
    offset = datetime.timedelta(seconds=expect(spec[0], float))
    return datetime.timezone(offset) if spec[1] is None else datetime.timezone(offset, spec[1])


def _decimal(text: object) -> object:
    from decimal import Decimal

    return Decimal(expect(text, str))


def _fraction(numerator: str, denominator: str) -> object:
    from fractions import Fraction

    if max(len(numerator), len(denominator)) > _MAX_DIGITS:
        raise TooLargeError(f"a fraction has over {_MAX_DIGITS} digits", "round it in a cell")
    return Fraction(int(numerator, 16), int(denominator, 16))


def _uuid(text: object) -> object:
    from uuid import UUID

    return UUID(expect(text, str))


def _path(flavour: str, text: object) -> object:
    import pathlib

    kinds: dict[str, type[pathlib.PurePath]] = {
        "path": pathlib.Path,
        "posix": pathlib.PurePosixPath,
        "windows": pathlib.PureWindowsPath,
    }
    return kinds[flavour](expect(text, str))


def _moment(kind: Any) -> Callable[..., object]:
    return lambda text, fold, where: kind.fromisoformat(text).replace(fold=fold, tzinfo=zone(where))


# These take plain JSON, and check it themselves.
_SIMPLE: dict[str, Callable[..., object]] = {
    "int": lambda text: int(text, 16),
    "complex": lambda real, imag: complex(expect(real, float), expect(imag, float)),
    "range": range,
    "date": datetime.date.fromisoformat,
    "datetime": _moment(datetime.datetime),
    "time": _moment(datetime.time),
    "timedelta": datetime.timedelta,
    "zone": zone,
    "decimal": _decimal,
    "fraction": _fraction,
    "uuid": _uuid,
    "path": _path,
}


class Decoder:
    def __init__(
        self, output: bytearray, sent: Mapping[str, type], classes: Sequence[type]
    ) -> None:
        self._sent, self._classes = sent, classes
        self._shared: dict[int, object] = {}
        self._made: set[type] = set()
        view, size = memoryview(output), int.from_bytes(output[:8], "big")
        if size > _MAX_DOCUMENT:
            raise TooLargeError(f"the value's description is over {_MAX_DOCUMENT >> 20} MiB")
        sizes, self._root = json.loads(str(view[8 : 8 + size], "utf-8", "surrogatepass"))
        self._fuel = 1_000_000 + 4 * size
        self._view = view
        self._spans: dict[int, tuple[int, int]] = {}
        end = 8 + size
        for number, length in enumerate(expect(sizes, list)):
            if expect(length, int) < 0:
                raise ValueError("a buffer has a negative size")
            start = end + -end % _ALIGNMENT
            self._spans[number] = start, (end := start + length)
        if end != len(view):
            raise ValueError("it is not as long as it says")

    def root(self) -> Any:
        return self.value(self._root)

    def buffer(self, number: object) -> memoryview:
        start, end = self._spans.pop(expect(number, int))
        return self._view[start:end]

    def value(self, node: object) -> Any:
        if type(node) is not list:
            if type(node) is dict:
                raise ValueError("a JSON object is not a node")
            return node
        tag, number, *args = node
        if tag == "ref":
            return self._shared[number]
        if tag in _SIMPLE:
            return self._keep(number, _SIMPLE[tag](*args))
        if tag in _COMPOUND:
            return self._keep(number, _COMPOUND[tag](self, number, *args))
        from ._decoding_arrays import CONSTRUCTORS

        return self._keep(number, CONSTRUCTORS[tag](self, *args))

    def values(self, nodes: object) -> list[Any]:
        return list(map(self.value, expect(nodes, list)))

    def part(self, node: Any, *tags: str) -> Any:
        """Builds a piece of a larger value. Nothing else can refer to it, or change it."""
        if node[0] not in tags or node[1] is not None:
            raise ValueError(f"expected one of {', '.join(tags)}")
        return self.value(node)

    def pairs(self, nodes: object) -> dict[Any, Any]:
        flat = self.values(nodes)
        if len(flat) % 2:
            raise ValueError("a key has no value")
        pairs = dict(zip(self.keys(flat[::2]), flat[1::2]))
        # As an object's __array_interface__, which a label of a Series can become too, such a
        # dict would make NumPy read and write at an address of the sandbox's choosing.
        if "typestr" in pairs and "data" in pairs:
            raise ValueError("a dict with the keys typestr and data could pass for a pointer")
        return pairs

    def keys(self, keys: list[Any]) -> list[Any]:
        """Refuses keys that would take very long to insert."""
        self.weigh(keys)
        if len(keys) > _MAX_COLLISIONS:
            hashes = collections.Counter(map(hash, keys))
            if max(hashes.values()) > _MAX_COLLISIONS:
                raise TooLargeError("too many keys in the value have one hash", "use a list")
        return keys

    def weigh(self, keys: Iterable[object], depth: int = 0) -> None:
        """A tuple is hashed afresh each time, however often it is shared, and on the C stack."""
        for key in keys:
            kind = type(key)
            self.spend(1 + (sys.getsizeof(key) >> 10 if kind in (str, bytes, int) else 0))
            if depth > _MAX_KEY_DEPTH:
                raise TooLargeError("a key in the value is nested too deeply", "use a list")
            if isinstance(key, (tuple, frozenset)):
                self.weigh(key, depth + 1)
            elif kind in self._made and kind.__hash__ is not object.__hash__:
                self.weigh(_instances.attributes(key), depth + 1)
            elif kind.__module__ == "decimal":
                self.spend(sys.getsizeof(key) >> 6)

    def spend(self, work: int) -> None:
        """Counts work that the size of the input does not bound."""
        self._fuel -= work
        if self._fuel < 0:
            raise TooLargeError("the value would take too long to rebuild", "get it in parts")

    def _keep(self, number: object, value: T) -> Any:
        if number is None:
            return value
        # Small, so that no two have one hash.
        return self._shared.setdefault(range(2**32).index(expect(number, int)), value)

    def _begin(self, number: object, value: T) -> T:
        """Shares a container before it is filled, so that it can hold itself."""
        self._keep(number, value)
        return value

    def _list(self, number: object, nodes: object) -> object:
        made: list[object] = self._begin(number, [])
        made += self.values(nodes)
        return made

    def _deque(self, number: object, nodes: object, limit: int | None) -> object:
        made: collections.deque[object] = self._begin(number, collections.deque(maxlen=limit))
        made += self.values(nodes)
        return made

    def _set(self, number: object, nodes: object) -> object:
        made: set[object] = self._begin(number, set())
        made.update(self.keys(self.values(nodes)))
        return made

    def _dict(self, number: object, kind: str, factory: str | None, nodes: object) -> object:
        made = self._begin(number, _MAPPINGS[kind]())
        if factory is not None:
            made.default_factory = _FACTORIES[factory]
        for key, value in self.pairs(nodes).items():
            made[key] = value
        return made

    def _namespace(self, number: object, nodes: object) -> object:
        made = self._begin(number, types.SimpleNamespace())
        vars(made).update({expect(key, str): value for key, value in self.pairs(nodes).items()})
        return made

    def _class(self, token: str | None, module: str, qualified: str, name: str) -> type:
        if token is not None and token in self._sent:
            return self._sent[token]
        # A class that a cell defined or imported stands for the caller's of that name.
        for pool in self._classes, list(self._sent.values()):
            alike = {kind for kind in pool if kind.__name__ == name}
            exact = {k for k in alike if (k.__module__, k.__qualname__) == (module, qualified)}
            if len(found := exact or alike) == 1:
                return found.pop()
        raise UnsupportedError(
            f"the value holds a {str(name)[:100]}, which is not allowed, or names several classes",
            "name the one that you mean in classes=[...]",
        )

    def _enum(self, number: object, which: Any, key: object) -> object:
        kind = self._class(*which)
        if issubclass(kind, enum.Flag) and expect(key, int).bit_length() <= 1024:
            return kind(key)
        if not issubclass(kind, enum.Enum):
            raise ValueError(f"{kind.__name__} is not an enum")
        return kind.__members__[expect(key, str)]

    def _object(self, number: object, which: Any, items: Any, state: Any, slots: Any) -> object:
        kind = self._class(*which)
        if issubclass(kind, enum.Enum):
            raise ValueError(f"{kind.__name__} is an enum")
        self._made.add(kind)
        base = _instances.base_of(kind)
        made = _instances.blank(kind, self.values(items) if base is tuple else [])
        self._keep(number, made)
        if base is list:
            list.extend(made, self.values(items))
        elif base is dict:
            dict.update(made, self.pairs(items))
        _instances.fill(made, self.pairs(state), self.pairs(slots))
        return made


_COMPOUND: dict[str, Callable[..., object]] = {
    "str": lambda d, _, buffer: str(d.buffer(buffer), "utf-8", "surrogatepass"),
    "bytes": lambda d, _, buffer: bytes(d.buffer(buffer)),
    "bytearray": lambda d, _, buffer: bytearray(d.buffer(buffer)),
    "tuple": lambda d, _, nodes: tuple(d.values(nodes)),
    "frozenset": lambda d, _, nodes: frozenset(d.keys(d.values(nodes))),
    "list": Decoder._list,
    "deque": Decoder._deque,
    "set": Decoder._set,
    "dict": Decoder._dict,
    "namespace": Decoder._namespace,
    "enum": Decoder._enum,
    "object": Decoder._object,
}
