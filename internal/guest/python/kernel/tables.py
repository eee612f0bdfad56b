"""The first rows and columns of a data frame, with cells that any JSON reader takes exactly."""

from __future__ import annotations

import datetime
import math
import sys
from collections.abc import Iterable
from typing import Any

from .show import describe, is_a

MAX_ROWS = 100
MAX_COLUMNS = 100
MAX_CELL = 1000  # characters
MAX_SIZE = 150_000  # characters of all cells; in JSON, each may take 12 bytes


def scalar(value: Any) -> object:
    if is_a(value, "numpy", "bool_", "integer", "floating"):
        value = float(value) if value.dtype.kind == "f" else value.item()
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if type(value) is bool or (type(value) is int and abs(value) <= 2**53):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    return text(value)


def text(value: object) -> str:
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (int, bytes, list, tuple, set, dict)):
        return describe(value, MAX_CELL)
    try:
        spelled = str(value)
    except Exception:
        return describe(value, MAX_CELL)
    cut = spelled if len(spelled) <= MAX_CELL else spelled[:MAX_CELL] + "…"
    return cut.encode("utf-8", "backslashreplace").decode()


def table(
    shape: tuple[int, int],
    names: Iterable[object],
    dtypes: Iterable[object],
    index: Iterable[object],
    columns: list[list[object]],
) -> dict[str, object]:
    labels, rows, size = [], [], 0
    for i, label in enumerate(index):
        row = [scalar(label), *(scalar(column[i]) for column in columns)]
        size += sum(len(cell) for cell in row if isinstance(cell, str))
        if size > MAX_SIZE:
            break
        labels.append(row[0])
        rows.append(row[1:])
    return {
        "columns": [text(name) for name in names],
        "dtypes": [text(dtype) for dtype in dtypes],
        "index": labels,
        "rows": rows,
        "total_rows": shape[0],
        "total_columns": shape[1],
    }


def from_pandas(value: Any) -> dict[str, object]:
    frame = value.to_frame() if value.ndim == 1 else value
    head = frame.iloc[:MAX_ROWS, :MAX_COLUMNS]
    columns = [list(column) for _, column in head.items()]
    return table(frame.shape, head.columns, head.dtypes, head.index, columns)


def from_polars(value: Any) -> dict[str, object]:
    frame = value.to_frame() if len(value.shape) == 1 else value
    head = frame[:MAX_ROWS, :MAX_COLUMNS]
    columns = [column.to_list() for column in head.get_columns()]
    return table(frame.shape, head.columns, head.dtypes, range(head.height), columns)


def from_arrow(value: Any) -> dict[str, object]:
    head = value.slice(0, MAX_ROWS).select(range(min(value.num_columns, MAX_COLUMNS)))
    columns = [column.to_pylist() for column in head.columns]
    shape = value.num_rows, value.num_columns
    return table(shape, head.schema.names, head.schema.types, range(head.num_rows), columns)
