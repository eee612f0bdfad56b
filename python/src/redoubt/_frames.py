"""The frames of docs/protocol.md, and the values in them. Nothing here does any I/O."""

from __future__ import annotations

import binascii
import json
import os
import struct
from collections.abc import Iterator, Mapping
from typing import Any, Union

from ._errors import InternalError, InvalidError, TooLargeError

REQUEST, RESULT, FAILURE, END, STDOUT, STDERR, DATA, NOTICE = 1, 2, 3, 4, 6, 7, 14, 15
MAX_FRAME = 64 << 20
MAX_PIECE = 1 << 20
HEADER = struct.Struct(">BI")

AnyPath = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def request(
    method: str, sandbox: str | None, params: Mapping[str, object], id: str = "", attempt: str = ""
) -> bytes:
    """Returns a request's frame. Parameters that are None are left out."""
    given = {name: value for name, value in params.items() if value is not None}
    fields = {"method": method, "sandbox": sandbox or "", "params": given, "id": id}
    if attempt:
        fields["attempt"] = attempt
    try:
        body = _encode(fields).encode()
    except (TypeError, ValueError) as error:
        raise InvalidError(f"{method} cannot take these arguments: {error}") from error
    if len(body) > MAX_FRAME:
        raise TooLargeError(
            f"the arguments of {method} take more than {MAX_FRAME >> 20} MiB",
            "pass large data as stdin, a file or a variable",
        )
    return HEADER.pack(REQUEST, len(body)) + body


class Bare(dict[str, Any]):
    """Stands for an answer that is no object, as an app's may be."""

    def __init__(self, value: object) -> None:
        self.value = value


def parse(body: bytes | bytearray) -> dict[str, Any]:
    """Returns the object in a result, failure or notice."""
    try:
        value = json.loads(body.decode(errors="replace")) if body else None
    except (ValueError, RecursionError) as error:
        raise InternalError(f"the answer is not JSON: {error}") from error
    return value if isinstance(value, dict) else Bare(value)


def spell(value: AnyPath, what: str = "a path") -> str | dict[str, str]:
    """Returns a path or an argument as the protocol carries it, byte for byte."""
    try:
        raw = os.fsencode(value)
    except (TypeError, ValueError) as error:
        raise InvalidError(f"{what} must be text, bytes or a path, not {value!r:.60}") from error
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return {"base64": binascii.b2a_base64(raw, newline=False).decode()}


def unspell(value: Any) -> bytes:
    """Returns the bytes of a value that may hold any."""
    if isinstance(value, dict):
        return binascii.a2b_base64(value["base64"])
    return b"" if value is None else str.encode(value, errors="replace")


class Splitter:
    """Cuts a stream into frames. Output is passed on as it comes, and never gathered."""

    def __init__(self) -> None:
        self._header = b""
        self._kind = 0
        self._missing = 0
        self._body = bytearray()

    def feed(self, chunk: memoryview) -> Iterator[tuple[int, memoryview | dict[str, Any]]]:
        """Yields kinds, each with a piece of output or with a whole parsed object."""
        while chunk:
            if not self._missing:
                needed = HEADER.size - len(self._header)
                self._header += chunk[:needed]
                chunk = chunk[needed:]
                if len(self._header) < HEADER.size:
                    return
                self._kind, self._missing = HEADER.unpack(self._header)
                self._header = b""
                if self._missing > MAX_FRAME:
                    raise InternalError(f"the answer claims to be {self._missing} bytes long")
            piece, chunk = chunk[: self._missing], chunk[self._missing :]
            self._missing -= len(piece)
            if self._kind in (RESULT, FAILURE, NOTICE):
                self._body += piece
                if not self._missing:
                    body, self._body = self._body, bytearray()
                    yield self._kind, parse(body)
            elif piece:
                yield self._kind, piece
