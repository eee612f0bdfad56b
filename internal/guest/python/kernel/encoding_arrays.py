"""NumPy, pandas and Arrow values in the closed format.

Their parts, such as a column or an index, are nodes with no number: they are never shared.
"""

from __future__ import annotations

import sys
from typing import Any

from .encoding import Encoder
from .show import is_a


def encode_library(out: Encoder, value: Any) -> list[Any]:
    found = numpy_value(out, value) or pandas_value(out, value) or arrow_value(out, value)
    if found is None:
        kind = type(value)
        hint = "convert it in a cell to an array, a DataFrame, a Series or plain data"
        raise out.refuse(f"a {kind.__module__}.{kind.__qualname__}", hint)
    return found


def part(node: list[Any] | None) -> list[Any]:
    assert node is not None
    return [node[0], None, *node[1:]]


def numpy_value(out: Encoder, value: Any) -> list[Any] | None:
    numpy: Any = sys.modules.get("numpy")
    if is_a(value, "numpy.ma", "MaskedArray"):
        mask = numpy.ma.getmaskarray(value)
        return ["numpy.masked", part(array(out, value.data)), part(array(out, mask))]
    if is_a(value, "numpy", "ndarray"):
        return array(out, value)
    if is_a(value, "numpy", "generic"):
        return ["numpy.scalar", part(array(out, value))]
    if is_a(value, "numpy", "dtype"):
        return ["numpy.dtype", "O" if value.kind == "O" else dtype(out, value)]
    return None


def dtype(out: Encoder, kind: Any) -> object:
    if kind.hasobject or kind.kind not in "biufcmMSUV":
        raise out.refuse(f"an array of {kind}", "convert it in a cell, with tolist()")
    if kind.names is None:
        return kind.str
    fields = [(name, *kind.fields[name][:2]) for name in kind.names]
    return [kind.itemsize, [[n, dtype(out, f.base), f.shape, at] for n, f, at in fields]]


def array(out: Encoder, value: Any) -> list[Any]:
    value = sys.modules["numpy"].asarray(value)
    if value.dtype.kind in "OT":  # objects, or NumPy 2's strings
        return ["numpy.objects", value.shape, out.nodes(value.ravel().tolist())]
    kind = dtype(out, value.dtype)
    order = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
    data = value.ravel(order).view("u1") if value.nbytes else b""
    return ["numpy.array", kind, value.shape, order, out.buffer(data)]


def pandas_value(out: Encoder, value: Any) -> list[Any] | None:
    pandas: Any = sys.modules.get("pandas")
    if pandas is None:
        return None
    if isinstance(value, pandas.DataFrame):
        columns = [part(column(out, series)) for _, series in value.items()]
        axes = [part(index(out, axis)) for axis in value.axes]
        return ["pandas.frame", *axes, columns, out.pairs(value.attrs.items())]
    if isinstance(value, pandas.Series):
        parts = part(index(out, value.index)), part(column(out, value))
        return ["pandas.series", *parts, out.node(value.name), out.pairs(value.attrs.items())]
    if isinstance(value, pandas.Index):
        return index(out, value)
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        return column(out, pandas.Series(value, copy=False))
    if value is pandas.NA or value is pandas.NaT:
        return ["pandas.missing", value is pandas.NaT]
    if isinstance(value, pandas.Timestamp):
        zone = out.zone(value.tz)
        return ["pandas.timestamp", part(array(out, value.to_datetime64())), zone]
    if isinstance(value, pandas.Timedelta):
        return ["pandas.timedelta", part(array(out, value.to_timedelta64()))]
    if isinstance(value, pandas.Period):
        return ["pandas.period", value.ordinal, value.freqstr]
    if isinstance(value, pandas.Interval):
        return ["pandas.interval", out.node(value.left), out.node(value.right), value.closed]
    return None


def index(out: Encoder, value: Any) -> list[Any]:
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.RangeIndex):
        return ["pandas.range", value.start, value.stop, value.step, out.node(value.name)]
    if isinstance(value, pandas.MultiIndex):
        levels = [part(labels(out, level)) for level in value.levels]
        codes = [part(array(out, one)) for one in value.codes]
        return ["pandas.multi", levels, codes, out.nodes(value.names)]
    return labels(out, value)


def labels(out: Encoder, value: Any) -> list[Any]:
    step = getattr(value, "freqstr", None) if value.dtype.kind in "mM" else None
    return ["pandas.index", part(column(out, value)), out.node(value.name), step]


def column(out: Encoder, holder: Any) -> list[Any]:
    """Takes a Series or an Index."""
    pandas, kind = sys.modules["pandas"], holder.dtype
    if is_a(kind, "numpy", "dtype"):
        return array(out, holder.to_numpy())
    values = holder.array
    if isinstance(kind, pandas.CategoricalDtype):
        categories = part(labels(out, values.categories))
        return ["pandas.categorical", part(array(out, values.codes)), categories, kind.ordered]
    if isinstance(kind, pandas.DatetimeTZDtype):
        instants, is_pytz = part(array(out, values.tz_convert(None))), hasattr(kind.tz, "zone")
        return ["pandas.zoned", instants, out.zone(kind.tz), is_pytz]
    if isinstance(kind, pandas.StringDtype):
        texts = values.to_numpy(dtype=object, na_value=None).tolist()
        return ["pandas.strings", texts, kind.storage == "python", kind.na_value is pandas.NA]
    if isinstance(kind, pandas.PeriodDtype):
        return ["pandas.periods", part(array(out, values.asi8)), values.freqstr]
    if isinstance(kind, pandas.IntervalDtype):
        sides = [part(labels(out, side)) for side in (values.left, values.right)]
        return ["pandas.intervals", *sides, values.closed]
    if is_a(values, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray"):
        data = values.to_numpy(dtype=kind.numpy_dtype, na_value=False)
        return ["pandas.masked", part(array(out, data)), part(array(out, values.isna()))]
    if is_a(kind, "pandas", "ArrowDtype"):
        return ["pandas.arrow", part(arrow_value(out, values.__arrow_array__()))]
    raise out.refuse(f"a column of {kind}", "convert it in a cell, with astype()")


def arrow_value(out: Encoder, value: Any) -> list[Any] | None:
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        fields = [field(out, one) for one in value.schema]
        columns = [part(arrow_value(out, one)) for one in value.columns]
        pairs = (value.schema.metadata or {}).items()
        notes = [part(out.simple(text)) for pair in pairs for text in pair]
        return ["arrow.table", is_a(value, "pyarrow", "RecordBatch"), fields, columns, notes]
    if is_a(value, "pyarrow", "ChunkedArray"):
        kind = arrow_type(out, value.type)
        return ["arrow.chunked", kind, [layout(out, chunk) for chunk in value.chunks]]
    if is_a(value, "pyarrow", "Array"):
        return ["arrow.array", arrow_type(out, value.type), layout(out, value)]
    if is_a(value, "pyarrow", "Scalar"):
        one = sys.modules["pyarrow"].repeat(value, 1)
        return ["arrow.scalar", part(arrow_value(out, one))]
    return None


def field(out: Encoder, one: Any) -> list[object]:
    return [one.name, arrow_type(out, one.type), one.nullable]


def arrow_type(out: Encoder, kind: Any) -> list[object]:
    pyarrow = sys.modules["pyarrow"]
    name = str(kind).partition("<")[0].partition("[")[0].partition("(")[0]
    if name == "timestamp":
        return [name, kind.unit, kind.tz]
    if name in ("decimal128", "decimal256"):
        return [name, kind.precision, kind.scale]
    if name == "fixed_size_binary":
        return [name, kind.byte_width]
    if name in ("list", "large_list", "fixed_size_list"):
        return [name, field(out, kind.value_field), getattr(kind, "list_size", -1)]
    if name == "struct":
        return [name, [field(out, one) for one in kind]]
    if name == "map":
        return [name, field(out, kind.key_field), field(out, kind.item_field), kind.keys_sorted]
    if name == "dictionary":
        return [name, str(kind.index_type), arrow_type(out, kind.value_type), kind.ordered]
    try:
        pyarrow.type_for_alias(str(kind))
    except ValueError:
        raise out.refuse(f"Arrow data of {kind}", "convert it in a cell, with cast()") from None
    return ["alias", str(kind)]


def layout(out: Encoder, value: Any) -> list[object]:
    """The length, the array's own buffers, and the layouts of its children."""
    pyarrow = sys.modules["pyarrow"]
    if pyarrow.types.is_dictionary(value.type):
        return [len(value), [], [layout(out, value.indices), layout(out, value.dictionary)]]
    if value.offset or value.get_total_buffer_size() > 2 * value.nbytes + 4096:
        value = pyarrow.concat_arrays([value])  # a slice holds all that it was cut from
    own = value.buffers()
    children = []
    if pyarrow.types.is_struct(value.type):
        children = [value.field(i) for i in range(value.type.num_fields)]
    elif value.type.num_fields:
        children = [value.values]
    if value.type.num_fields:
        own = own[: value.type.num_buffers]
    buffers = [None if buffer is None else out.buffer(buffer) for buffer in own]
    return [len(value), buffers, [layout(out, child) for child in children]]
