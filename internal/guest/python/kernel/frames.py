"""Reads arrays and data frames, for `fingerprints`."""

from __future__ import annotations

import hashlib
import sys
from typing import Any

from .show import is_a

PIECE = 1 << 20


def contents(value: Any) -> object:
    """Returns what does not depend on its layout in memory, or None to leave that to pickle."""
    if type(value).__name__ in ("ndarray", "memmap"):
        return (
            str(value.dtype),
            value.shape,
            value.tolist() if value.dtype.hasobject else hashed(value),
        )
    if is_a(value, "pandas", "DataFrame"):
        return value.columns, value.index, [column(series) for _, series in value.items()]
    if is_a(value, "pandas", "Series"):
        return value.name, value.index, column(value)
    if is_a(value, "pandas", "Index") and not is_a(value, "pandas", "MultiIndex", "RangeIndex"):
        return value.name, column(value)
    return None


def hashed(array: Any) -> bytes:
    total = hashlib.sha256()
    rows = array.reshape(1) if array.ndim == 0 else array
    step = max(1, PIECE // max(1, rows[:1].nbytes))
    for at in range(0, len(rows), step):
        total.update(rows[at : at + step].tobytes())
    return total.digest()


def column(series: Any) -> object:
    if is_a(series.dtype, "numpy", "dtype"):
        return series.to_numpy()
    try:
        return repr(series.dtype), sys.modules["pandas"].util.hash_array(
            series.array, categorize=False
        )
    except Exception:
        return series.array
