"""Values on their way into and out of a session. Nothing here does any I/O.

    params, pieces = encode({"df": df}, sent)    # python.set: send the pieces as its input
    params = request("df", sent, classes)        # python.get: gather its output
    value = decode(output, sent, classes)

They go in as a pickle, which only the sandbox loads. They come out in a closed format, which can
name no code: see `_decoding`.

`sent` is a dict that starts empty and lasts as long as the sandbox. It holds the classes that
were sent in, whose instances may therefore come back.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._errors import InvalidError


def encode(
    variables: Mapping[str, object], sent: dict[str, type]
) -> tuple[dict[str, Any], list[memoryview]]:
    """Returns the parameters of python.set, and its input as flat views of bytes, of any size."""
    from ._pickling import dump

    return dump(variables, sent)


def check_classes(classes: Iterable[type]) -> list[type]:
    """Returns the classes that a caller named, or says why one's instances cannot come back."""
    from ._instances import obstacle

    given: Any = classes
    # A lone class too, even an enum, which could be iterated.
    named = list(given) if isinstance(given, Iterable) and not isinstance(given, type) else [given]
    for kind in named:
        if not isinstance(kind, type):
            raise InvalidError(f"{kind!r} is not a class", "write classes=[Point, Colour]")
        if why := obstacle(kind):
            hint = "convert them in a cell to plain data"
            raise InvalidError(f"instances of {kind.__name__} cannot leave a sandbox: {why}", hint)
    return named


def request(name: str, sent: Mapping[str, type], classes: Sequence[type]) -> dict[str, Any]:
    """Returns the parameters of python.get.

    The classes in them only let the sandbox refuse early. It is `decode` that enforces them.
    """
    names = sorted({kind.__name__ for kind in [*sent.values(), *classes]})
    return {"name": name, "format": "value", "classes": names}


def decode(output: bytearray, sent: Mapping[str, type], classes: Sequence[type] = ()) -> Any:
    """Returns the value in the output of python.get. Arrays in it share the output's memory."""
    from ._decoding import load

    return load(output, sent, classes)
