"""Values on their way in and out, in the formats of Redoubt's sessions."""

from __future__ import annotations

from typing import Any

from redoubt._values import check_classes, decode, encode, request

__all__ = ["check_classes", "decode", "encode", "load", "request"]


def load(output: bytes) -> Any:
    """Rebuilds a value. The pickle that answers a plain `get` request is one call of this."""
    return decode(bytearray(output), {})
