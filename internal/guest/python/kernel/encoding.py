"""Writes a value in the closed format that docs/sessions.md describes. It is never a pickle.

A node is a JSON scalar, or a list: a tag, a number by which a later "ref" can share it, and the
tag's arguments.
"""

from __future__ import annotations

import collections
import datetime
import enum
import json
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from .calls import RefusalError
from .show import is_a

ALIGNMENT = 64
MAX_DOCUMENT = 512 << 20
FACTORIES = (list, dict, set, int, float, str)


def encode(name: str, value: object, classes: Iterable[str]) -> list[memoryview]:
    encoder = Encoder(name, classes)
    try:
        root = encoder.node(value)
        text = json.dumps(
            [[len(buffer) for buffer in encoder.buffers], root],
            ensure_ascii=False,
            check_circular=False,
            separators=(",", ":"),
        )
    except RecursionError:
        raise RefusalError("too_large", f"{name} is nested too deeply", "flatten it") from None
    document = text.encode("utf-8", "surrogatepass")
    if len(document) > MAX_DOCUMENT:
        message = f"{name} takes over {MAX_DOCUMENT >> 20} MiB, not counting arrays and bytes"
        raise RefusalError("too_large", message, "save it to a file, and download that")
    output = [memoryview(len(document).to_bytes(8, "big")), memoryview(document)]
    size = 8 + len(document)
    for buffer in encoder.buffers:
        output += memoryview(bytes(-size % ALIGNMENT)), buffer
        size += -size % ALIGNMENT + len(buffer)
    return output


class Encoder:
    def __init__(self, name: str, classes: Iterable[str]) -> None:
        self.name = name
        self.classes = set(classes)
        self.buffers: list[memoryview] = []
        self.numbers: dict[int, int] = {}
        self.held: list[object] = []  # so that no id is used twice
        self.known: set[int] = set()  # the numbers that the decoder has by now

    def refuse(self, what: str, hint: str) -> RefusalError:
        return RefusalError("unsupported", f"cannot get {self.name}: it holds {what}", hint)

    def buffer(self, data: Any) -> int:
        view = memoryview(data)
        self.buffers.append(view.cast("B") if view.nbytes else memoryview(b""))
        return len(self.buffers) - 1

    def node(self, value: Any) -> object:
        kind = type(value)
        if value is None or kind is float or kind is bool:
            return value
        if (kind is str and len(value) <= 256) or (kind is int and value.bit_length() <= 64):
            return value
        number = self.numbers.setdefault(id(value), len(self.held))
        if number in self.known:
            return ["ref", number]
        self.held.append(value)
        # What can be filled after it is made is known at once. A tuple that holds itself is
        # written again, as far as the list in between, and the decoder keeps the inner copy.
        tag, *args = (
            self.container(value, number) or self.simple(value) or self.other(value, number)
        )
        self.known.add(number)
        return [tag, number, *args]

    def nodes(self, values: Iterable[object]) -> list[object]:
        return list(map(self.node, values))

    def pairs(self, items: Iterable[tuple[object, object]]) -> list[object]:
        return self.nodes([part for item in items for part in item])

    def container(self, value: Any, number: int) -> list[Any] | None:
        kind = type(value)
        if kind is tuple or kind is frozenset:
            return [kind.__name__, self.nodes(value)]
        if kind is list or kind is set:
            self.known.add(number)
            return [kind.__name__, self.nodes(value)]
        if kind is collections.deque:
            self.known.add(number)
            return ["deque", self.nodes(value), value.maxlen]
        if kind in (dict, collections.OrderedDict, collections.Counter, collections.defaultdict):
            self.known.add(number)
            factory = getattr(value, "default_factory", None)
            name = factory.__name__ if factory and factory in FACTORIES else None
            return ["dict", kind.__name__, name, self.pairs(value.items())]
        if kind is types.SimpleNamespace:
            self.known.add(number)
            return ["namespace", self.pairs(vars(value).items())]
        return None

    def simple(self, value: Any) -> list[Any] | None:
        kind = type(value)
        if kind is str:
            return ["str", self.buffer(value.encode("utf-8", "surrogatepass"))]
        if kind is bytes or kind is bytearray:
            return [kind.__name__, self.buffer(value)]
        if kind is int:
            return ["int", hex(value)]
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind is range:
            return ["range", value.start, value.stop, value.step]
        if kind is datetime.timedelta:
            return ["timedelta", value.days, value.seconds, value.microseconds]
        if kind is datetime.date:
            return ["date", value.isoformat()]
        if kind is datetime.datetime or kind is datetime.time:
            zone = self.zone(value.tzinfo, value.utcoffset())
            return [kind.__name__, value.replace(tzinfo=None).isoformat(), value.fold, zone]
        if isinstance(value, datetime.tzinfo):
            return ["zone", self.zone(value)]
        if is_a(value, "decimal", "Decimal"):
            return ["decimal", str(value)]
        if is_a(value, "fractions", "Fraction"):
            return ["fraction", hex(value.numerator), hex(value.denominator)]
        if is_a(value, "uuid", "UUID"):
            return ["uuid", value.hex]
        if is_a(value, "pathlib", "PurePath"):
            pure = "windows" if is_a(value, "pathlib", "PureWindowsPath") else "posix"
            return ["path", "path" if is_a(value, "pathlib", "Path") else pure, str(value)]
        return None

    def zone(self, zone: Any, offset: datetime.timedelta | None = None) -> object:
        """A name where that means the same; otherwise seconds east of UTC, and perhaps a label."""
        if zone is None:
            return None
        fixed = zone.utcoffset(None)
        # A datetime from pytz says by its zone, not by its fold, which of two hours it means.
        name = getattr(zone, "key", None if offset is not None else getattr(zone, "zone", None))
        if isinstance(name, str) and (fixed is None or hasattr(zone, "key")):
            return name
        offset = fixed if offset is None else offset
        if offset is None:
            raise self.refuse(f"the time zone {zone!r}", "convert it to a zoneinfo.ZoneInfo")
        label = zone.tzname(None) if type(zone) is datetime.timezone else None
        plain = label == datetime.timezone(offset).tzname(None)
        return [offset.total_seconds(), None if plain else label]

    def other(self, value: Any, number: int) -> list[Any]:
        kind = type(value)
        if not {"numpy", "pandas", "pyarrow"}.isdisjoint(
            base.__module__.partition(".")[0] for base in kind.__mro__
        ):
            from .encoding_arrays import encode_library

            return encode_library(self, value)
        if kind.__name__ not in self.classes:
            raise self.refuse(*advice(value))
        tokens = getattr(sys.modules.get("_redoubt.unpickling"), "tokens", {})
        which = [tokens.get(kind), kind.__module__, kind.__qualname__, kind.__name__]
        if isinstance(value, enum.Enum):
            return ["enum", which, value.value if isinstance(value, enum.Flag) else value.name]
        if isinstance(value, tuple):
            items = self.nodes(tuple.__iter__(value))
        else:
            self.known.add(number)
            items = self.nodes(value) if isinstance(value, list) else []
            items = self.pairs(value.items()) if isinstance(value, dict) else items
        state = self.pairs(getattr(value, "__dict__", {}).items())
        return ["object", which, items, state, self.pairs(slots(value))]


def slots(value: object) -> Iterator[tuple[str, object]]:
    for base in type(value).__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if type(member) is types.MemberDescriptorType:
                try:
                    yield name, member.__get__(value)
                except AttributeError:
                    continue


def advice(value: object) -> tuple[str, str]:
    kind = type(value)
    what = f"a {kind.__module__}.{kind.__qualname__}".replace(" builtins.", " ")
    if is_a(value, "polars", "DataFrame", "Series"):
        return what, "convert it in a cell, with to_arrow() or to_pandas()"
    if isinstance(value, (type, types.FunctionType, types.MethodType, types.ModuleType)):
        return what, "code never leaves a sandbox: call it in a cell, and get the result"
    if kind.__module__ == "builtins" or not kind.__flags__ & 1 << 9:  # made in C
        return what, "convert it in a cell to plain data, such as a list or a string"
    return what, f"allow it with classes=[{kind.__name__}], or convert it in a cell to plain data"
