"""Values on their way into and out of a session. Nothing here does any I/O.

    params, pieces = encode({"df": df}, sent)    # python.set: add `session`, send the pieces as input
    params = request("df")                       # python.get: add `session`, gather the output
    value = decode(output, sent, classes)

`sent` is a dict that starts empty and lasts as long as the sandbox. It holds the classes that
were sent in, whose instances may therefore come back.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any


def encode(
    variables: Mapping[str, object], sent: dict[str, type]
) -> tuple[dict[str, Any], list[memoryview]]:
    """Return the parameters of python.set, and its input as flat views of bytes, of any size."""
    raise NotImplementedError


def request(name: str) -> dict[str, Any]:
    """Return the parameters of python.get."""
    return {"name": name, "format": "value"}


def decode(output: bytearray, sent: Mapping[str, type], classes: Iterable[type] = ()) -> Any:
    """Return the value in the output of python.get. Arrays in it share the output's memory."""
    raise NotImplementedError
